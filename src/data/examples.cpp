#include "data/examples.h"

#include <algorithm>
#include <numeric>

#include "data/judged_examples.h"
#include "data/token_spans.h"

namespace riata {
namespace {

using Form = RecordLayout::Form;
using IdSpan = std::span<const int32_t>;

constexpr std::array kCounts{&Tally::records, &Tally::split,  &Tally::cut,  &Tally::emptied,
                             &Tally::empty,   &Tally::judged, &Tally::ties, &Tally::unclosed};

void append(std::vector<int32_t>& ids, IdSpan more) {
  ids.insert(ids.end(), more.begin(), more.end());
}
void prepend(std::vector<int32_t>& ids, IdSpan more) {
  ids.insert(ids.begin(), more.begin(), more.end());
}
bool starts_with(IdSpan ids, IdSpan start) {
  return ids.size() >= start.size() && std::ranges::equal(ids.first(start.size()), start);
}
bool ends_with(IdSpan ids, IdSpan end) {
  return ids.size() >= end.size() && std::ranges::equal(ids.last(end.size()), end);
}

void strip_ends(std::vector<int32_t>& ids, IdSpan start, IdSpan end) {
  if (ends_with(ids, end)) ids.resize(ids.size() - end.size());
  if (starts_with(ids, start)) ids.erase(ids.begin(), ids.begin() + std::ssize(start));
}

size_t sum(std::span<const size_t> values) {
  return std::accumulate(values.begin(), values.end(), size_t{0});
}
size_t excess(size_t size, size_t limit) { return size - std::min(size, limit); }

// Whether a template's fields, from the `first`, hold nothing. One without fields isn't empty.
bool is_empty(const FilledText& filled, size_t first = 0) {
  const auto fields = std::span(filled.fields).subspan(first);
  return !fields.empty() && std::ranges::all_of(fields, [&](Range field) {
    return trim(std::string_view(filled.text).substr(field.begin, field.size())).empty();
  });
}

// A text's fields among its tokens, and how many tokens of each are to be kept.
struct Fields {
  Fields(TokenLocator& locator, std::span<const Range> bytes) {
    for (const Range field : bytes) {
      Range found = locator.locate(field);
      found.begin = std::max(found.begin, tokens.empty() ? 0 : tokens.back().end);
      found.end = std::max(found.end, found.begin);
      tokens.push_back(found);
      kept.push_back(found.size());
    }
  }

  std::vector<Range> tokens;
  std::vector<size_t> kept;
};

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
  for (const auto count : kCounts) this->*count += other.*count;
  for (size_t part = 0; part < lost.size(); ++part) lost.at(part) += other.lost.at(part);
  return *this;
}

Tally Tally::summed(const World& world) const {
  Tally all = *this;
  for (const auto count : kCounts) all.*count = world.sum(all.*count);
  world.sum(all.lost);
  return all;
}

ExampleMaker::ExampleMaker(const Tokenizer& tokenizer, TokenizerChoice choice,
                           const RecordLayout& layout, ExampleRules rules, Spool& spool,
                           std::function<void(const std::string&)> note_label)
    : tokenizer_(tokenizer),
      choice_(std::move(choice)),
      layout_(layout),
      rules_(rules),
      spool_(spool),
      note_label_(std::move(note_label)),
      closing_(tokenizer.suffix().begin(), tokenizer.suffix().end()) {
  const std::optional<int32_t> eos = tokenizer.special_ids().eos;
  if (rules.task != Task::kMlm && eos && std::ranges::count(closing_, *eos) == 0) {
    closing_.push_back(*eos);
  }
  if (rules.task != Task::kMlm && !needs_classifier(rules.task) && closing_.empty()) {
    throw InputError("the tokenizer in {} has no token to end a text; name one with --eos-token",
                     choice_.folder.string());
  }
}

ChatTemplate& ExampleMaker::chat_template() {
  if (!chat_template_) chat_template_.emplace(TokenizerFiles(choice_), tokenizer_);
  return *chat_template_;
}

void ExampleMaker::add_judged(const Record& record) {
  const JudgedExamples maker{tokenizer_, layout_, rules_,
                             std::bind_front(&ExampleMaker::chat_template, this)};
  const JudgedExample made = maker.make(record);
  ++tally_.records;
  for (size_t part = 0; part < made.lost.size(); ++part)
    tally_.lost.at(part) += made.lost[part] ? 1 : 0;
  if (made.example.tokens.empty()) {
    ++(made.is_empty ? tally_.empty : tally_.emptied);
    return;
  }
  if (made.is_cut) ++tally_.cut;
  if (made.is_tie) ++tally_.ties;
  if (note_label_ && rules_.task == Task::kClassify) note_label_(made.example.label);
  spool_.add_example(made.example.tokens, made.example.is_target, made.example.label);
}

void ExampleMaker::add(const Record& record) {
  if (is_judged_task(rules_.task)) return add_judged(record);
  text_.text.clear();
  text_.fields.clear();
  ids_.clear();
  const Form form = layout_.form_of(record);
  const bool is_judged = layout_.is_judged(record);
  if (rules_.is_guessed && rules_.task == Task::kCausal && form != Form::kTokens &&
      form != Form::kText) {
    throw WrongKind(
        "this record has an answer and the first has none, so they suit different tasks. Train "
        "on each kind apart, or give --task causal to learn every token of both");
  }
  if (form == Form::kTokens) {
    for (TokenRow& row : read_token_rows(record.fields, rules_.task, tokenizer_.vocab_size())) {
      add_tokens(std::move(row));
    }
  } else if (form == Form::kChat) {
    add_chat(record);
  } else if (rules_.concatenate && !record.fields.is_defined() && !layout_.has_template()) {
    add_passage(record);
  } else if (!has_targets(rules_.task) || (form == Form::kText && rules_.learns_plain_text)) {
    add_text(record, form == Form::kPair);
  } else if (form == Form::kText) {
    throw BadRecord(
        "the task {} needs an answer in each record; name its field with "
        "--target-template '{{field}}' (the record has {}), or choose --task causal",
        task_name(rules_.task),
        record.fields.is_defined() ? list_keys(record.fields) : "only plain text");
  } else if (rules_.task == Task::kSft) {
    add_answer(record);
  } else {
    add_translation(record);
  }
  if (!record.continues) ++tally_.records;
  if (is_judged) ++tally_.judged;
}

// A chat template ends its last turn with EOS and a newline.
bool ExampleMaker::is_closed(std::string_view text) const {
  return ends_with(ids_, closing_) || (closing_.size() == 1 && trim(text).size() < text.size() &&
                                       trim(text).ends_with(tokenizer_.token(closing_.front())) &&
                                       std::ranges::count(ids_, closing_.front()) > 0);
}

void ExampleMaker::add_text(const Record& record, bool with_target) {
  layout_.fill_source(record, text_);
  if (with_target) layout_.fill_target(record, text_);
  if (!is_empty(text_)) tokenizer_.encode(text_.text, SpecialTokens::kWithout, ids_);
  if (!ids_.empty() && rules_.task != Task::kMlm) {
    if (!is_closed(text_.text)) append(ids_, closing_);
    if (!starts_with(ids_, tokenizer_.prefix())) prepend(ids_, tokenizer_.prefix());
  } else if (!ids_.empty()) {
    strip_ends(ids_, tokenizer_.prefix(), closing_);
    if (rules_.concatenate && !ids_.empty()) append(ids_, closing_);
  }
  add_document();
}

void ExampleMaker::add_passage(const Record& record) {
  if (record.continues) {
    // Some tokenizers put a space before a text, so a stand-in for the last word takes it.
    std::vector<int32_t> stand_in;
    tokenizer_.encode("a", SpecialTokens::kWithout, stand_in);
    text_.text.append("a").append(record.text);
    tokenizer_.encode(text_.text, SpecialTokens::kWithout, ids_);
    if (starts_with(ids_, stand_in)) {
      spool_.add_to_stream(IdSpan(ids_).subspan(stand_in.size()));
    } else {
      ids_.clear();
    }
  } else if (!record.is_continued && trim(record.text).empty()) {
    ++tally_.empty;
    return;
  }
  if (ids_.empty()) {
    tokenizer_.encode(record.text, SpecialTokens::kWithout, ids_);
    if (!record.continues && rules_.task == Task::kCausal &&
        !starts_with(ids_, tokenizer_.prefix())) {
      spool_.add_to_stream(tokenizer_.prefix());
    }
    spool_.add_to_stream(ids_);
  }
  if (!record.is_continued && !is_closed(record.text)) spool_.add_to_stream(closing_);
}

// Adds ids_ whole, for causal or mlm. An mlm example gets its prefix and suffix after the cutting.
void ExampleMaker::add_document() {
  const bool is_mlm = rules_.task == Task::kMlm;
  if (ids_.size() < (is_mlm || rules_.concatenate ? 1 : 2)) {
    ++tally_.empty;
    return;
  }
  if (rules_.concatenate) {
    spool_.add_to_stream(ids_);
    return;
  }
  const size_t wrapping = is_mlm ? tokenizer_.prefix().size() + closing_.size() : 0;
  const Blocks blocks{std::ssize(ids_), static_cast<int64_t>(rules_.max_length - wrapping)};
  if (blocks.count() > 1) ++tally_.split;
  std::vector<int32_t> wrapped;
  for (int64_t i = 0; i < blocks.count(); ++i) {
    const IdSpan block =
        IdSpan(ids_).subspan(blocks.begin(i), blocks.begin(i + 1) - blocks.begin(i));
    if (is_mlm) {
      wrapped.assign(tokenizer_.prefix().begin(), tokenizer_.prefix().end());
      append(wrapped, block);
      append(wrapped, closing_);
    }
    flags_.assign(has_targets(rules_.task) ? block.size() : 0, 1);
    if (!flags_.empty()) flags_.front() = 0;
    spool_.add_example(is_mlm ? wrapped : block, flags_);
  }
}

// The source and the target are tokenised as the one text that the model will see.
void ExampleMaker::add_answer(const Record& record) {
  layout_.fill_source(record, text_);
  const size_t source_bytes = text_.text.size();
  const size_t source_fields = text_.fields.size();
  layout_.fill_target(record, text_);
  if (is_empty(text_, source_fields)) {
    ++tally_.empty;
    return;
  }
  tokenizer_.encode(text_.text, SpecialTokens::kWithout, ids_);
  TokenLocator locator(tokenizer_, text_.text, ids_);
  size_t source = locator.tokens_before(source_bytes);
  // A template may spell out the BOS or EOS that would be added.
  const IdSpan prefix = starts_with(ids_, tokenizer_.prefix()) ? IdSpan() : tokenizer_.prefix();
  const IdSpan closing = ends_with(IdSpan(ids_).subspan(source), closing_) ? IdSpan() : closing_;
  const size_t target_excess =
      excess(ids_.size() - source + closing.size(), rules_.max_target_length);
  const size_t whole_excess =
      excess(prefix.size() + ids_.size() + closing.size(), rules_.max_length);
  if (target_excess > 0 || whole_excess > 0) {
    Fields fields(locator, text_.fields);
    const auto of_source = std::span(fields.kept).first(source_fields);
    const auto of_target = std::span(fields.kept).subspan(source_fields);
    const size_t source_words = excess(source, sum(of_source));
    if (!shorten_longest(of_target, target_excess) ||
        !shorten_longest(fields.kept, excess(whole_excess, target_excess)) ||
        (!of_target.empty() && sum(of_target) == 0)) {
      ++tally_.emptied;
      return;
    }
    source = source_words + sum(of_source);
    cut_fields(ids_, fields.tokens, fields.kept);
  }
  prepend(ids_, prefix);
  append(ids_, closing);
  flags_.assign(prefix.size() + source, 0);
  flags_.resize(ids_.size(), 1);
  add_head(std::string_view(text_.text).substr(source_bytes), target_excess + whole_excess > 0);
}

void ExampleMaker::add_translation(const Record& record) {
  FilledText target;
  layout_.fill_source(record, text_);
  layout_.fill_target(record, target);
  if (is_empty(target)) {
    ++tally_.empty;
    return;
  }
  bool is_cut = false;
  // Appends one side to ids_; false if none of its fields' tokens fit.
  const auto add_side = [&](const FilledText& side, size_t limit) {
    std::vector<int32_t> ids;
    tokenizer_.encode(side.text, SpecialTokens::kWithout, ids);
    const IdSpan prefix = starts_with(ids, tokenizer_.prefix()) ? IdSpan() : tokenizer_.prefix();
    const IdSpan closing = ends_with(ids, closing_) ? IdSpan() : closing_;
    if (const size_t over = excess(prefix.size() + ids.size() + closing.size(), limit)) {
      TokenLocator locator(tokenizer_, side.text, ids);
      Fields fields(locator, side.fields);
      if (!shorten_longest(fields.kept, over) || sum(fields.kept) == 0) return false;
      cut_fields(ids, fields.tokens, fields.kept);
      is_cut = true;
    }
    for (const IdSpan part : {prefix, IdSpan(ids), closing}) append(ids_, part);
    return true;
  };
  const bool has_source = add_side(text_, rules_.max_length);
  flags_.assign(ids_.size(), 0);
  if (!has_source || !add_side(target, rules_.max_target_length)) {
    ++tally_.emptied;
    return;
  }
  flags_.resize(ids_.size(), 1);
  if (is_cut) ++tally_.cut;
  spool_.add_example(ids_, flags_, target.text);
}

void ExampleMaker::add_chat(const Record& record) {
  if (rules_.task == Task::kSeq2Seq || rules_.task == Task::kMlm) {
    throw BadRecord(
        "a chat needs the task sft or causal, not {}; or pick its messages with "
        "templates such as '{{messages.0.content}}'",
        task_name(rules_.task));
  }
  const Chat given = layout_.chat(record);
  if (given.messages.items().empty()) {
    ++tally_.empty;
    return;
  }
  const RenderedChat chat =
      chat_template().render(given, /*finds_answers=*/rules_.task == Task::kSft);
  for (size_t part = 0; part < chat.lost.size(); ++part)
    tally_.lost.at(part) += chat.lost[part] ? 1 : 0;
  // The template writes its own BOS and EOS.
  tokenizer_.encode(chat.text, SpecialTokens::kWithout, ids_);
  if (rules_.task == Task::kCausal) {
    if (rules_.concatenate && !ids_.empty() && !ends_with(ids_, closing_)) append(ids_, closing_);
    add_document();
    return;
  }
  flags_.assign(ids_.size(), 0);
  TokenLocator locator(tokenizer_, chat.text, ids_);
  std::string_view reference;
  bool is_closed = true;
  for (const ChatAnswer& answer : chat.answers) {
    Range tokens = locator.locate(answer.bytes);
    // As in transformers' mask, a marked range takes every token that it touches.
    if (chat.is_marked && answer.bytes.size() > 0 && locator.was_inside_token()) ++tokens.end;
    std::tie(tokens, is_closed) = close_answer(tokens, /*may_extend=*/!chat.is_marked);
    std::ranges::fill(std::span(flags_).subspan(tokens.begin, tokens.size()), 1);
    if (tokens.begin >= rules_.max_length) break;
    reference = answer.content;
  }
  if (!is_closed) ++tally_.unclosed;
  add_head(reference, /*is_cut=*/false);
}

// Some templates leave the token that ends a turn to the next turn, or to the end of the chat.
std::pair<Range, bool> ExampleMaker::close_answer(Range tokens, bool may_extend) const {
  const auto is_blank = [&](size_t at) {
    return trim(tokenizer_.decode(IdSpan(ids_).subspan(at, 1), SpecialTokens::kWith)).empty();
  };
  size_t last = tokens.end;
  while (last > tokens.begin && is_blank(last - 1)) --last;
  if (last > tokens.begin && tokenizer_.is_added(ids_[last - 1])) return {tokens, true};
  const SpecialIds& special = tokenizer_.special_ids();
  const int32_t next = tokens.end < ids_.size() ? ids_[tokens.end] : -1;
  if (!may_extend || next < 0 || !tokenizer_.is_added(next) ||
      (next == special.bos && next != special.eos))
    return {tokens, false};
  return {{tokens.begin, tokens.end + 1}, true};
}

void ExampleMaker::add_head(std::string_view reference, bool is_cut) {
  // Nothing comes before the first token to predict it.
  if (!flags_.empty()) flags_.front() = 0;
  const auto first_label = static_cast<size_t>(std::ranges::find(flags_, 1) - flags_.begin());
  const size_t length = std::min(ids_.size(), rules_.max_length);
  if (first_label >= length) {
    ++(first_label == flags_.size() ? tally_.empty : tally_.emptied);
    return;
  }
  if (is_cut || length < ids_.size()) ++tally_.cut;
  spool_.add_example(IdSpan(ids_).first(length), std::span(flags_).first(length), reference);
}

void ExampleMaker::add_tokens(TokenRow row) {
  ids_ = std::move(row.ids);
  if (!has_targets(rules_.task)) {
    if (rules_.task == Task::kMlm) strip_ends(ids_, tokenizer_.prefix(), closing_);
    if (rules_.concatenate && !ids_.empty() && !ends_with(ids_, closing_)) append(ids_, closing_);
    add_document();
    return;
  }
  std::vector<int32_t>& labels = row.labels;
  const bool is_aligned = rules_.task == Task::kSft;
  flags_.clear();
  for (const int32_t label : labels) flags_.push_back(label != kNoLabel ? 1 : 0);
  std::erase(labels, kNoLabel);
  const std::string reference = tokenizer_.decode(labels, SpecialTokens::kWithout);
  if (is_aligned) {
    add_head(reference, /*is_cut=*/false);
  } else if (ids_.empty() || labels.empty()) {
    ++tally_.empty;
  } else {
    if (ids_.size() > rules_.max_length || labels.size() > rules_.max_target_length) ++tally_.cut;
    // Each side keeps its closing token.
    const auto fit = [](std::vector<int32_t>& ids, size_t limit) {
      ids.erase(ids.end() - 1 - static_cast<ptrdiff_t>(excess(ids.size(), limit)), ids.end() - 1);
    };
    fit(ids_, rules_.max_length);
    fit(labels, rules_.max_target_length);
    flags_.assign(ids_.size(), 0);
    append(ids_, labels);
    flags_.resize(ids_.size(), 1);
    spool_.add_example(ids_, flags_, reference);
  }
}

}  // namespace riata
