#include "text/templates/chat.h"

#include <algorithm>

namespace riata {
namespace {

template <typename Change>
Datum with_each(const Datum& list, const Change& change) {
  std::vector<Datum> items;
  bool is_same = true;
  for (const Datum& item : list.items()) {
    items.push_back(change(item));
    is_same = is_same && items.back().identity() == item.identity();
  }
  return is_same ? list : Datum::list(std::move(items));
}

// `change` returns an undefined value for one that is to stay.
template <typename Change>
Datum changed_at(const Datum& object, std::string_view key, const Change& change) {
  Datum value = change(object[key]);
  const bool stays = !value.is_defined() ||
                     (value.identity() != nullptr && value.identity() == object[key].identity());
  return stays ? object : with_member(object, key, std::move(value));
}

template <typename Change>
Datum with_each_content(const Datum& messages, const Change& change) {
  return with_each(messages,
                   [&](const Datum& message) { return changed_at(message, "content", change); });
}

template <typename Change>
Datum with_each_arguments(const Datum& messages, const Change& change) {
  const auto of_function = [&](const Datum& function) {
    return changed_at(function, "arguments", change);
  };
  const auto of_call = [&](const Datum& call) {
    return call["function"].is_object() ? changed_at(call, "function", of_function)
                                        : of_function(call);
  };
  return with_each(messages, [&](const Datum& message) {
    return changed_at(message, "tool_calls", [&](const Datum& calls) {
      return calls.is_list() ? with_each(calls, of_call) : Datum();
    });
  });
}

}  // namespace

// OpenAI's format marks a turn that is not to be learnt with a weight of 0.
bool Chat::is_answer(size_t index) const {
  const Datum& message = messages.items()[index];
  return index >= first_answer && message["role"].as_string() == "assistant" &&
         message["weight"] != Datum::integer(0);
}

std::string text_of(const Datum& content) {
  std::string text(content.as_string());
  for (const Datum& part : content.items())
    text += (part.is_string() ? part : part["text"]).as_string();
  return text;
}

Datum with_member(const Datum& object, std::string_view key, Datum value) {
  std::vector<std::string> keys(object.keys().begin(), object.keys().end());
  std::vector<Datum> items(object.items().begin(), object.items().end());
  const auto place = static_cast<size_t>(std::ranges::find(keys, key) - keys.begin());
  if (place == keys.size()) keys.emplace_back(key);
  items.resize(keys.size());
  items[place] = std::move(value);
  return Datum::object(std::move(keys), std::move(items));
}

Datum with_plain_contents(const Datum& messages) {
  return with_each_content(messages, [](const Datum& content) {
    if (content.is_string()) return Datum();
    // A tool may answer with any JSON.
    const bool is_data = content.is_object() ||
                         (!content.items().empty() && !content.items()[0]["type"].is_defined() &&
                          text_of(content).empty());
    return Datum::string(is_data ? to_json(content) : text_of(content));
  });
}

Datum with_contents_in_parts(const Datum& messages) {
  return with_each_content(messages, [](const Datum& content) {
    if (!content.is_string()) return Datum();
    return Datum::list({Datum::object({"type", "text"}, {Datum::string("text"), content})});
  });
}

Datum with_arguments_as_objects(const Datum& messages) {
  return with_each_arguments(messages, [](const Datum& arguments) {
    const std::string_view text = trim(arguments.as_string());
    // Some tools take plain text, such as code.
    if (!arguments.is_string() || !(text.empty() || text.starts_with('{'))) return Datum();
    try {
      return from_json(text.empty() ? "{}" : text);
    } catch (const BadRecord& fault) {
      throw BadRecord("a tool call's arguments must be an object, or JSON for one: {}",
                      fault.what());
    }
  });
}

Datum with_arguments_as_text(const Datum& messages) {
  return with_each_arguments(messages, [](const Datum& arguments) {
    return arguments.is_object() ? Datum::string(to_json(arguments)) : Datum();
  });
}

}  // namespace riata
