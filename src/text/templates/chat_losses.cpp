// Finds what a template has left out of a chat.
#include <algorithm>

#include "text/templates/chat.h"
#include "text/templates/jinja_builtins.h"

namespace riata {
namespace {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kThinkEnd = "</think>";

class Search {
 public:
  explicit Search(std::string_view text) : text_(text) {}

  ChatParts lost;

  // Templates trim, indent and quote, so line by line will do.
  void look_for(std::string_view wanted, ChatPart part) {
    const auto bit = static_cast<size_t>(part);
    if (lost[bit] || has(wanted)) return;
    for (size_t end = 0; end != std::string_view::npos && !lost[bit];
         wanted.remove_prefix(end + 1)) {
      end = wanted.find('\n');
      lost[bit] = !has(wanted.substr(0, end));
    }
  }

  void look_for_strings(const Datum& value, ChatPart part) {
    look_for(value.as_string(), part);
    for (const Datum& item : value.items()) look_for_strings(item, part);
  }

  void look_for_text(std::string_view content) {
    if (const size_t end = content.find(kThinkEnd); end != std::string_view::npos) {
      const size_t tag = content.rfind(kThink, end);
      const size_t start = tag == std::string_view::npos ? 0 : tag + kThink.size();
      look_for(content.substr(start, end - start), ChatPart::kReasoning);
      content.remove_prefix(end + kThinkEnd.size());
    }
    look_for(content, ChatPart::kText);
  }

  void look_for_message(const Datum& message) {
    const size_t start = last_;
    for (const char* key : {"reasoning_content", "reasoning", "thinking", "tool_plan"}) {
      look_for_strings(message[key], ChatPart::kReasoning);
    }
    const Datum& content = message["content"];
    look_for_text(content.as_string());
    for (const Datum& part : content.items()) {
      const std::string_view type = content.is_list() ? part["type"].as_string() : "";
      if (type == "thinking" || type == "reasoning") {
        look_for(text_of(part[type]) + text_of(part["text"]), ChatPart::kReasoning);
      } else if (part["text"].is_string()) {
        look_for_text(part["text"].as_string());
      } else if (type.empty()) {
        look_for_strings(part, ChatPart::kText);
      } else {
        lost.set(static_cast<size_t>(ChatPart::kMedia));
      }
    }
    // The list of tools has their names too.
    earliest_ = start;
    for (const Datum& call : message["tool_calls"].items()) {
      const Datum& function = call["function"].is_object() ? call["function"] : call;
      look_for_strings(function["name"], ChatPart::kToolCalls);
      look_for_strings(function["arguments"], ChatPart::kToolCalls);
    }
    earliest_ = 0;
  }

 private:
  // The messages come in order, so the search starts where the last one ended.
  bool has(std::string_view wanted) {
    wanted = jinja::strip(wanted);
    for (const size_t from : {last_, earliest_}) {
      size_t at = text_.find(wanted, from);
      for (const bool is_ascii : {false, true}) {
        if (at != std::string_view::npos) break;
        const std::string quoted = to_json(jinja::text_value(wanted), {.is_ascii = is_ascii});
        at = text_.find(std::string_view(quoted).substr(1, quoted.size() - 2), from);
      }
      if (at == std::string_view::npos) continue;
      last_ = at;
      return true;
    }
    return false;
  }

  std::string_view text_;
  size_t last_ = 0;
  size_t earliest_ = 0;
};

}  // namespace

ChatParts parts_missing_from(std::string_view text, const Chat& chat) {
  Search search(text);
  for (const Datum& tool : chat.tools.items()) {
    const Datum& function = tool["function"].is_object() ? tool["function"] : tool;
    for (const char* key : {"name", "description"})
      search.look_for_strings(function[key], ChatPart::kTools);
  }
  for (const Datum& document : chat.documents.items())
    search.look_for_strings(document["text"], ChatPart::kTools);
  for (const Datum& message : chat.messages.items()) search.look_for_message(message);
  return search.lost;
}

}  // namespace riata
