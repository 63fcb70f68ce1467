#include "data/judged_examples.h"

#include <algorithm>

#include "text/utf8.h"

namespace riata {
namespace {

using Ids = std::vector<int32_t>;

// A prompt with each of its answers after it.
struct Sides {
  Ids prompt;
  std::vector<Ids> wholes;
  bool is_blank = false;
  ChatParts lost;
};

bool is_given(const Datum& value) { return value.is_defined() && !value.is_null(); }

Ids encoded(const Tokenizer& tokenizer, std::string_view text) {
  Ids ids;
  tokenizer.encode(text, SpecialTokens::kWithout, ids);
  return ids;
}

// TRL's rule: what the two have in common, less a space at its end.
size_t implicit_prompt_size(std::string_view a, std::string_view b) {
  const size_t last = std::max<size_t>(std::min(a.size(), b.size()), 1) - 1;
  size_t size = std::ranges::mismatch(a.substr(0, last), b).in1 - a.begin();
  const bool differ = size < std::min(a.size(), b.size()) && a[size] != b[size];
  while (size > 0 && find_invalid_utf8(a.substr(size)) == 0) --size;
  return differ && size > 0 && a[size - 1] == ' ' ? size - 1 : size;
}

Sides sides_of_texts(const Tokenizer& tokenizer, const std::optional<std::string>& prompt,
                     const std::vector<std::string>& answers) {
  const std::optional<int32_t> eos = tokenizer.special_ids().eos;
  const auto begun = [&](std::string_view text) {
    Ids ids = encoded(tokenizer, text);
    const auto prefix = tokenizer.prefix();
    if (std::ranges::mismatch(prefix, ids).in1 != prefix.end())
      ids.insert(ids.begin(), prefix.begin(), prefix.end());
    return ids;
  };
  const std::string& first = answers.front();
  Sides sides{begun(prompt.value_or(first.substr(0, implicit_prompt_size(first, answers.back()))))};
  for (const std::string& answer : answers) {
    Ids& ids = sides.wholes.emplace_back(begun(prompt.value_or("") + answer));
    const auto suffix = tokenizer.suffix();
    if (eos && std::ranges::count(suffix, *eos) == 0 && (ids.empty() || ids.back() != *eos))
      ids.push_back(*eos);
    ids.insert(ids.end(), suffix.begin(), suffix.end());
  }
  sides.is_blank =
      std::ranges::all_of(answers, [](const auto& text) { return trim(text).empty(); });
  return sides;
}

Sides sides_of_chats(const JudgedExamples& maker, const Datum& record, Datum prompt,
                     const std::vector<Datum>& answers) {
  // As in TRL, a prompt in text beside whole chats only repeats their start.
  const Datum& first = answers.front();
  if (!prompt.is_list() && first.is_list() && first.items().size() > 1) prompt = {};
  std::vector<Chat> chats;
  chats.reserve(answers.size());
  for (const Datum& answer : answers) chats.push_back(read_chat(record, prompt, answer));
  Chat asked = chats.front();
  const std::span<const Datum> messages = chats.front().messages.items();
  size_t size = asked.first_answer;
  if (!is_given(prompt) && !messages.empty()) {
    const auto before_last = messages.first(messages.size() - 1);
    size = std::ranges::mismatch(before_last, chats.back().messages.items()).in1 - messages.begin();
  }
  asked.messages = Datum::list({messages.begin(), messages.begin() + static_cast<ptrdiff_t>(size)});
  Sides sides;
  ChatTemplate& chat_template = maker.chat_template();
  if (size > 0) sides.prompt = encoded(maker.tokenizer, chat_template.prompt(asked));
  for (const Chat& chat : chats) {
    sides.is_blank = sides.is_blank || chat.messages.items().size() <= size;
    if (sides.is_blank) break;
    const RenderedChat rendered = chat_template.render(chat, /*finds_answers=*/false);
    sides.lost |= rendered.lost;
    sides.wholes.push_back(encoded(maker.tokenizer, rendered.text));
  }
  return sides;
}

Sides sides_of(const JudgedExamples& maker, const Record& record) {
  const RecordLayout& layout = maker.layout;
  const Datum fields = layout.fields_of(record);
  const Datum prompt = layout.prompt(record);
  std::vector<Datum> answers;
  if (maker.rules.task == Task::kKto) {
    answers = {layout.completion(record)};
  } else {
    for (const char* name : {"chosen", "rejected"}) {
      answers.push_back(messages_or_text(fields.field(name)));
      if (is_given(answers.back())) continue;
      throw BadRecord("the record has no \"{}\" (its fields: {}); a pair needs chosen and rejected",
                      name, list_keys(fields));
    }
  }
  if (prompt.is_list() || std::ranges::any_of(answers, [](const Datum& answer) {
        return answer.is_list() || answer.is_object();
      }))
    return sides_of_chats(maker, fields, prompt, answers);
  std::vector<std::string> texts;
  texts.reserve(answers.size());
  for (const Datum& answer : answers) texts.push_back(to_text(answer));
  return sides_of_texts(maker.tokenizer,
                        is_given(prompt) ? std::optional(to_text(prompt)) : std::nullopt, texts);
}

JudgedExample of_answers(const JudgedExamples& maker, const Record& record) {
  const ExampleRules& rules = maker.rules;
  JudgedExample made;
  if (rules.task == Task::kKto) {
    const Datum label = maker.layout.label(record);
    const std::optional<bool> is_good = as_yes_or_no(label);
    if (!is_good) throw BadRecord("the label is {:.40}, but must be true or false", to_json(label));
    made.example.label = *is_good ? "true" : "false";
  }
  Sides sides = sides_of(maker, record);
  made.lost = sides.lost;
  // Tokens that merge across the prompt's end belong to the answers. The first has no label.
  size_t start = sides.prompt.size();
  for (const Ids& whole : sides.wholes)
    start = std::min<size_t>(start, std::ranges::mismatch(whole, sides.prompt).in1 - whole.begin());
  start = std::max<size_t>(start, 1);
  made.is_empty = sides.is_blank || std::ranges::any_of(sides.wholes, [&](const Ids& whole) {
                    return whole.size() <= start;
                  });
  if (made.is_empty) return made;
  for (Ids& whole : sides.wholes) {
    made.is_cut = made.is_cut || whole.size() > rules.max_length;
    whole.resize(std::min(whole.size(), rules.max_length));
  }
  // A reward is read at the end, which must be the answer's own.
  if (start >= rules.max_length || (made.is_cut && rules.task == Task::kReward)) return made;
  made.is_tie = sides.wholes.size() == 2 && sides.wholes[0] == sides.wholes[1];
  Example& example = made.example;
  for (uint8_t side = 0; const Ids& whole : sides.wholes) {
    example.is_target.insert(example.is_target.end(), start, side);
    example.tokens.insert(example.tokens.end(), whole.begin(), whole.end());
    example.is_target.resize(example.tokens.size(), side | kTargetFlag);
    side = kSecondFlag;
  }
  return made;
}

// As `tokenizers` has it: the longer text gives way first, and keeps an odd token.
void shorten_pair(Ids& first, Ids& second, size_t room) {
  const bool first_is_longer = first.size() > second.size();
  Ids& longer = first_is_longer ? first : second;
  Ids& shorter = first_is_longer ? second : first;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(std::min(longer.size(), room - shorter.size()));
}

JudgedExample of_class(const JudgedExamples& maker, const Record& record) {
  const Tokenizer& tokenizer = maker.tokenizer;
  const RecordLayout& layout = maker.layout;
  JudgedExample made;
  Example& example = made.example;
  example.label = stored_label(layout.label(record), "label");
  std::array<Ids, 2> texts;
  std::vector<Tokenizer::Piece> frame{{.text = 0}};
  if (layout.form_of(record) == RecordLayout::Form::kChat) {
    const RenderedChat chat = maker.chat_template().render(layout.chat(record), false);
    made.lost = chat.lost;
    texts[0] = encoded(tokenizer, chat.text);
  } else {
    const std::vector<std::string> words = layout.texts(record);
    for (size_t i = 0; i < words.size(); ++i) texts.at(i) = encoded(tokenizer, words[i]);
    frame = tokenizer.frame(words.size());
  }
  made.is_empty = texts[0].empty() && texts[1].empty();
  const auto special = static_cast<size_t>(std::ranges::count(frame, -1, &Tokenizer::Piece::text));
  const size_t room = maker.rules.max_length - std::min(special, maker.rules.max_length);
  made.is_cut = texts[0].size() + texts[1].size() > room;
  if (made.is_empty || room == 0) return made;
  if (made.is_cut) shorten_pair(texts[0], texts[1], room);
  for (const Tokenizer::Piece& piece : frame) {
    const Ids ids = piece.text < 0 ? Ids{piece.id} : texts.at(piece.text);
    example.tokens.insert(example.tokens.end(), ids.begin(), ids.end());
    example.is_target.resize(example.tokens.size(), piece.type == 0 ? 0 : kSecondFlag);
  }
  return made;
}

}  // namespace

JudgedExample JudgedExamples::make(const Record& record) const {
  return rules.task == Task::kClassify ? of_class(*this, record) : of_answers(*this, record);
}

}  // namespace riata
