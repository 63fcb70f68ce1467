#include "text/templates/chat_template.h"

#include <algorithm>

namespace riata {
namespace {

jinja::Template default_template(const TokenizerFiles& files) {
  const auto found = files.chat_templates().find("default");
  if (found != files.chat_templates().end()) return {found->second.source, found->second.place};
  throw InputError(
      "the records are chats, but {} has no chat template; give --chat-template a file, or an "
      "instruction-tuned model to borrow one from",
      files.folder().string());
}

Datum named_tokens(const TokenizerFiles& files, const Tokenizer& tokenizer) {
  Datum tokens = Datum::object({}, {});
  if (const std::string* json = files.find("tokenizer_config.json")) {
    const Datum config =
        from_json(*json, [](std::string_view key) { return key.ends_with("_token"); });
    for (const std::string& key : config.keys()) {
      const Datum& token = config[key].is_object() ? config[key]["content"] : config[key];
      if (token.is_string()) tokens = with_member(tokens, key, token);
    }
  }
  const SpecialIds& ids = tokenizer.special_ids();
  for (const auto& [name, id] :
       {std::pair("bos_token", ids.bos), std::pair("eos_token", ids.eos),
        std::pair("pad_token", ids.pad), std::pair("unk_token", ids.unk)}) {
    if (id) tokens = with_member(tokens, name, Datum::string(std::string(tokenizer.token(*id))));
  }
  return tokens;
}

// How often a null or a list of parts has been printed as Python prints it, or as JSON.
size_t count_leaks(std::string_view text) {
  size_t count = 0;
  for (const std::string_view leak : {"None", "'type': '", R"("type": "text")"}) {
    for (size_t at = text.find(leak); at != std::string_view::npos; at = text.find(leak, at + 1))
      ++count;
  }
  return count;
}

}  // namespace

ChatTemplate::ChatTemplate(const TokenizerFiles& files, const Tokenizer& tokenizer)
    : default_(default_template(files)), tokens_(named_tokens(files, tokenizer)) {
  if (const auto found = files.chat_templates().find("tool_use");
      found != files.chat_templates().end()) {
    with_tools_.emplace(found->second.source, found->second.place);
  }
}

const jinja::Template& ChatTemplate::template_for(const Chat& chat) const {
  return with_tools_ && chat.tools.is_list() ? *with_tools_ : default_;
}

jinja::Output ChatTemplate::run(const Chat& chat, bool add_generation_prompt) const {
  std::vector<std::string> names;
  std::vector<Datum> values;
  for (const Datum& object : {tokens_, chat.variables}) {
    names.insert(names.end(), object.keys().begin(), object.keys().end());
    values.insert(values.end(), object.items().begin(), object.items().end());
  }
  const auto list_or_null = [](const Datum& value) {
    return value.is_list() ? value : Datum::null();
  };
  names.insert(names.end(), {"messages", "tools", "documents", "add_generation_prompt"});
  values.insert(values.end(),
                {chat.messages, list_or_null(chat.tools), list_or_null(chat.documents),
                 Datum::boolean(add_generation_prompt)});
  return template_for(chat).render(Datum::object(std::move(names), std::move(values)));
}

// The contents stay as they are given, unless the template fails on them or does better with plain
// text. Arguments are objects unless it fails on those.
ChatTemplate::Attempt ChatTemplate::run_as_suits(const Chat& chat,
                                                 bool add_generation_prompt) const {
  Chat usual = chat;
  usual.messages = with_arguments_as_objects(chat.messages);
  std::optional<BadRecord> first_fault;
  const auto attempt = [&](const Datum& messages) -> std::optional<Attempt> {
    Attempt made{chat};
    made.chat.messages = messages;
    try {
      made.output = run(made.chat, add_generation_prompt);
    } catch (const BadRecord& fault) {
      if (!first_fault) first_fault = fault;
      return std::nullopt;
    }
    made.lost = parts_missing_from(made.output.text, usual);
    return made;
  };
  const auto attempt_contents = [&](const Datum& given) {
    const auto other = [&](const Datum& form) {
      return form.identity() != given.identity() ? attempt(form) : std::nullopt;
    };
    std::optional<Attempt> as_given = attempt(given);
    std::optional<Attempt> plain = other(with_plain_contents(given));
    if (!as_given) return plain ? plain : other(with_contents_in_parts(given));
    const bool is_better =
        plain && (plain->lost.count() < as_given->lost.count() ||
                  count_leaks(plain->output.text) < count_leaks(as_given->output.text));
    return is_better ? plain : as_given;
  };
  std::optional<Attempt> found = attempt_contents(usual.messages);
  if (!found) {
    const Datum as_text = with_arguments_as_text(chat.messages);
    if (as_text.identity() != usual.messages.identity()) found = attempt_contents(as_text);
  }
  if (!found) throw BadRecord(first_fault.value());
  return std::move(*found);
}

std::string ChatTemplate::prompt(const Chat& chat) const {
  return run_as_suits(chat, true).output.text;
}

const TurnFrame& ChatTemplate::frame_for(const Chat& chat) {
  constexpr size_t kMostFrames = 256;
  const std::pair key(chat.tools.is_list(), to_text(chat.variables));
  if (!frames_.contains(key) && frames_.size() == kMostFrames) frames_.clear();
  if (const auto known = frames_.find(key); known != frames_.end()) return known->second;
  return frames_[key] = find_turn_frame([&](const Datum& messages, bool add_generation_prompt) {
           Chat probe = chat;
           probe.messages = messages;
           return run_as_suits(probe, add_generation_prompt).output;
         });
}

RenderedChat ChatTemplate::render(const Chat& chat, bool finds_answers) {
  Attempt made = run_as_suits(chat, false);
  RenderedChat rendered{.is_marked = !made.output.generations.empty(), .lost = made.lost};
  for (const std::string& name : chat.variables.keys()) {
    if (!template_for(chat).mentions(name))
      rendered.lost.set(static_cast<size_t>(ChatPart::kVariables));
  }
  const auto render_other = [&](const Datum& messages, bool add_generation_prompt) {
    Chat other = chat;
    other.messages = messages;
    return run(other, add_generation_prompt);
  };
  if (finds_answers) {
    rendered.answers = rendered.is_marked
                           ? marked_answers(made.chat, made.output)
                           : find_answers(made.chat, made.output, frame_for(chat), render_other);
  }
  rendered.text = std::move(made.output.text);
  return rendered;
}

}  // namespace riata
