#include "text/templates/chat_template.h"

#include <algorithm>
#include <map>

#include "text/utf8.h"

namespace riata {
namespace {

constexpr size_t kNone = std::string_view::npos;

Datum default_template(const fs::path& config) {
  try {
    Datum given = from_json(read_file(config))["chat_template"];
    for (const Datum& entry : given.items()) {
      if (entry["name"].as_string() == "default") return entry["template"];
    }
    return given;
  } catch (const BadRecord& fault) {
    throw InputError("{}: {}; download it again", config.string(), fault.what());
  }
}

jinja::Template load_template(const fs::path& folder) {
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file)) {
    return {read_file(file), file.string()};
  }
  const fs::path config = folder / "tokenizer_config.json";
  if (const Datum source = fs::exists(config) ? default_template(config) : Datum();
      source.is_string()) {
    return {source.as_string(), "the chat template in " + config.string()};
  }
  throw InputError(
      "the records are chats, but {} has no chat template; choose an instruction-tuned model, put "
      "a "
      "chat_template.jinja beside its tokenizer, or give --source-template and --target-template",
      folder.string());
}

size_t common_prefix(std::string_view a, std::string_view b) {
  size_t size = std::ranges::mismatch(a, b).in1 - a.begin();
  while (size > 0 && size < a.size() && is_utf8_continuation(a[size])) --size;
  return size;
}

// OpenAI's format marks a turn that is not to be learnt with a weight of 0.
bool is_answer(const Datum& message) {
  return message["role"].as_string() == "assistant" && message["weight"] != Datum::integer(0);
}

}  // namespace

bool has_chat_template(const fs::path& folder) {
  const fs::path config = folder / "tokenizer_config.json";
  return fs::exists(folder / "chat_template.jinja") ||
         (fs::exists(config) && default_template(config).is_string());
}

ChatTemplate::ChatTemplate(const fs::path& folder, const Tokenizer& tokenizer)
    : template_(load_template(folder)) {
  const SpecialIds& ids = tokenizer.special_ids();
  for (const auto& [name, id] :
       {std::pair("bos_token", ids.bos), std::pair("eos_token", ids.eos),
        std::pair("pad_token", ids.pad), std::pair("unk_token", ids.unk)}) {
    if (!id) continue;
    token_names_.emplace_back(name);
    token_texts_.push_back(Datum::string(std::string(tokenizer.token(*id))));
  }
  answer_header_ = find_answer_header();
}

jinja::Output ChatTemplate::run(const Datum& messages, const Datum& tools,
                                bool add_generation_prompt) const {
  std::vector<std::string> names = token_names_;
  std::vector<Datum> values = token_texts_;
  names.insert(names.end(), {"messages", "tools", "documents", "add_generation_prompt"});
  values.insert(values.end(), {messages, tools.is_list() ? tools : Datum::null(), Datum::null(),
                               Datum::boolean(add_generation_prompt)});
  return template_.render(Datum::object(std::move(names), std::move(values)));
}

std::string ChatTemplate::prompt(const Datum& messages) const {
  return run(messages, {}, true).text;
}

// What the template adds to prompt an answer, such as "<|im_start|>assistant\n".
std::string ChatTemplate::find_answer_header() const {
  const auto message = [](const char* role) {
    return Datum::object({"role", "content"}, {Datum::string(role), Datum::string("Hello")});
  };
  const auto header_after = [&](const Datum& chat) {
    const std::string plain = run(chat, {}, false).text;
    const jinja::Output prompted = run(chat, {}, true);
    // Some templates always prompt, and some end a chat that isn't prompted with EOS.
    const bool extends =
        prompted.passes.empty() || (prompted.text.starts_with(plain) && prompted.text != plain);
    return prompted.text.substr(extends ? common_prefix(prompted.text, plain)
                                        : prompted.passes.back().bytes.end);
  };
  try {
    return header_after(Datum::list({message("user")}));
  } catch (const BadRecord&) {
    try {
      return header_after(Datum::list({message("system"), message("user")}));
    } catch (const BadRecord& fault) {
      throw InputError("even for a chat of one greeting, {}", fault.what());
    }
  }
}

// An answer is what the template wrote in its pass over an assistant's message. Comparing the
// renderings of ever longer chats would be quadratic, and wrong for templates such as Mistral's,
// which moves the system prompt to the last question.
RenderedChat ChatTemplate::render(const Datum& messages, const Datum& tools) const {
  jinja::Output output = run(messages, tools, false);
  std::map<const void*, Datum> contents;
  for (const Datum& message : messages.items()) {
    if (is_answer(message)) contents[message.identity()] = message["content"];
  }
  RenderedChat chat{.text = std::move(output.text)};
  size_t next_generation = 0;
  for (const jinja::Pass& pass : output.passes) {
    const auto found = contents.find(pass.item);
    if (found == contents.end()) continue;
    if (output.generations.empty()) {
      const auto turn = std::string_view(chat.text).substr(pass.bytes.begin, pass.bytes.size());
      // The first pass may write a preamble too.
      const size_t header = &pass == output.passes.data() ? turn.find(answer_header_) : kNone;
      const size_t start =
          header != kNone ? header + answer_header_.size() : common_prefix(turn, answer_header_);
      chat.answers.push_back({{pass.bytes.begin + start, pass.bytes.end}, found->second});
    }
    // A template that marks the answers itself is taken at its word.
    for (; next_generation < output.generations.size(); ++next_generation) {
      const Range marked = output.generations[next_generation];
      if (marked.end > pass.bytes.end) break;
      if (marked.begin >= pass.bytes.begin) chat.answers.push_back({marked, found->second});
    }
  }
  if (chat.answers.empty() && !contents.empty()) {
    for (const Range marked : output.generations) chat.answers.push_back({marked, {}});
    if (!chat.answers.empty()) return chat;
    throw BadRecord(
        "the chat template doesn't write the assistant's turns in a loop over the "
        "messages, so they can't be found; put {{% generation %}} tags round them");
  }
  return chat;
}

}  // namespace riata
