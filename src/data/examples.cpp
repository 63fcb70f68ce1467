#include "data/examples.h"

#include <algorithm>
#include <numeric>

#include "data/token_spans.h"

namespace riata {
namespace {

using Form = RecordLayout::Form;
using Ids = std::span<const int32_t>;

constexpr int32_t kNoLabel = -100;

void append(std::vector<int32_t>& ids, Ids more) {
  ids.insert(ids.end(), more.begin(), more.end());
}
void prepend(std::vector<int32_t>& ids, Ids more) {
  ids.insert(ids.begin(), more.begin(), more.end());
}
bool starts_with(Ids ids, Ids start) {
  return ids.size() >= start.size() && std::ranges::equal(ids.first(start.size()), start);
}
bool ends_with(Ids ids, Ids end) {
  return ids.size() >= end.size() && std::ranges::equal(ids.last(end.size()), end);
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

ExampleMaker::ExampleMaker(const Tokenizer& tokenizer, fs::path tokenizer_folder,
                           const RecordLayout& layout, ExampleRules rules, Spool& spool)
    : tokenizer_(tokenizer),
      tokenizer_folder_(std::move(tokenizer_folder)),
      layout_(layout),
      rules_(rules),
      spool_(spool),
      closing_(tokenizer.suffix().begin(), tokenizer.suffix().end()) {
  const std::optional<int32_t> eos = tokenizer.special_ids().eos;
  if (rules.task != Task::kMlm && eos && std::ranges::count(closing_, *eos) == 0) {
    closing_.push_back(*eos);
  }
  if (rules.task != Task::kMlm && closing_.empty()) {
    throw InputError(
        "the tokenizer in {} has no token to end a text; set eos_token in its "
        "tokenizer_config.json",
        tokenizer_folder_.string());
  }
}

void ExampleMaker::add(const Record& record) {
  text_.text.clear();
  text_.fields.clear();
  ids_.clear();
  const Form form = layout_.form_of(record);
  if (form == Form::kTokens) {
    add_tokens(record);
  } else if (form == Form::kChat) {
    add_chat(record);
  } else if (rules_.concatenate && !record.fields.is_defined() && !layout_.has_template()) {
    add_passage(record);
  } else if (!has_targets(rules_.task)) {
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
}

void ExampleMaker::add_text(const Record& record, bool with_target) {
  layout_.fill_source(record, text_);
  if (with_target) layout_.fill_target(record, text_);
  if (!is_empty(text_)) tokenizer_.encode(text_.text, SpecialTokens::kWithout, ids_);
  add_document(/*add_ends=*/true);
}

void ExampleMaker::add_passage(const Record& record) {
  if (record.continues) {
    // Some tokenizers put a space before a text, so a stand-in for the last word takes it.
    std::vector<int32_t> stand_in;
    tokenizer_.encode("a", SpecialTokens::kWithout, stand_in);
    text_.text.append("a").append(record.text);
    tokenizer_.encode(text_.text, SpecialTokens::kWithout, ids_);
    if (starts_with(ids_, stand_in)) {
      spool_.add_to_stream(Ids(ids_).subspan(stand_in.size()));
    } else {
      ids_.clear();
    }
  } else if (!record.is_continued && trim(record.text).empty()) {
    ++tally_.empty;
    return;
  } else if (rules_.task == Task::kCausal) {
    spool_.add_to_stream(tokenizer_.prefix());
  }
  if (ids_.empty()) {
    tokenizer_.encode(record.text, SpecialTokens::kWithout, ids_);
    spool_.add_to_stream(ids_);
  }
  if (!record.is_continued) spool_.add_to_stream(closing_);
}

// Adds ids_ whole, for causal or mlm. An mlm example gets its prefix and suffix after the cutting.
void ExampleMaker::add_document(bool add_ends) {
  const bool is_mlm = rules_.task == Task::kMlm;
  if (ids_.size() < (is_mlm || add_ends || rules_.concatenate ? 1 : 2)) {
    ++tally_.empty;
    return;
  }
  if (add_ends && !is_mlm) prepend(ids_, tokenizer_.prefix());
  if (add_ends ? !is_mlm || rules_.concatenate : rules_.concatenate && !ends_with(ids_, closing_)) {
    append(ids_, closing_);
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
    const Ids block = Ids(ids_).subspan(blocks.begin(i), blocks.begin(i + 1) - blocks.begin(i));
    if (is_mlm) {
      wrapped.assign(tokenizer_.prefix().begin(), tokenizer_.prefix().end());
      append(wrapped, block);
      append(wrapped, closing_);
    }
    spool_.add_example(is_mlm ? wrapped : block);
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
  const Ids prefix = starts_with(ids_, tokenizer_.prefix()) ? Ids() : tokenizer_.prefix();
  const Ids closing = ends_with(Ids(ids_).subspan(source), closing_) ? Ids() : closing_;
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
    const Ids closing = ends_with(ids, closing_) ? Ids() : closing_;
    if (const size_t over =
            excess(tokenizer_.prefix().size() + ids.size() + closing.size(), limit)) {
      TokenLocator locator(tokenizer_, side.text, ids);
      Fields fields(locator, side.fields);
      if (!shorten_longest(fields.kept, over) || sum(fields.kept) == 0) return false;
      cut_fields(ids, fields.tokens, fields.kept);
      is_cut = true;
    }
    for (const Ids part : {tokenizer_.prefix(), Ids(ids), closing}) append(ids_, part);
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
  const Datum messages = layout_.messages(record);
  if (messages.items().empty()) {
    ++tally_.empty;
    return;
  }
  if (!chat_template_) chat_template_.emplace(tokenizer_folder_, tokenizer_);
  const RenderedChat chat = chat_template_->render(messages, list_field(record.fields, "tools"));
  // The template writes its own BOS and EOS.
  tokenizer_.encode(chat.text, SpecialTokens::kWithout, ids_);
  if (rules_.task == Task::kCausal) {
    add_document(/*add_ends=*/false);
    return;
  }
  flags_.assign(ids_.size(), 0);
  TokenLocator locator(tokenizer_, chat.text, ids_);
  std::string_view reference;
  for (const ChatAnswer& answer : chat.answers) {
    const Range tokens = locator.locate(answer.bytes);
    std::ranges::fill(std::span(flags_).subspan(tokens.begin, tokens.size()), 1);
    if (tokens.begin >= rules_.max_length) break;
    reference = answer.content.as_string();
  }
  add_head(reference, /*is_cut=*/false);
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
  spool_.add_example(Ids(ids_).first(length), std::span(flags_).first(length), reference);
}

std::vector<int32_t> ExampleMaker::read_ids(const Datum& list, std::string_view name) const {
  if (!list.is_list()) throw BadRecord("{} is {}, not a list of token ids", name, describe(list));
  std::vector<int32_t> ids;
  for (const Datum& item : list.items()) {
    const int64_t id = item.as_integer();
    const bool is_known = id >= 0 && id < tokenizer_.vocab_size();
    if (!item.is_integer() || !(is_known || (id == kNoLabel && name == "labels"))) {
      throw BadRecord(
          "{} holds {:.40}, and the tokenizer's ids run from 0 to {}; name the "
          "tokenizer that made them",
          name, to_json(item), tokenizer_.vocab_size() - 1);
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

void ExampleMaker::add_tokens(const Record& record) {
  const std::vector<int32_t> padded = read_ids(list_field(record.fields, "input_ids"), "input_ids");
  const Datum mask = list_field(record.fields, "attention_mask");
  const Datum given_labels = list_field(record.fields, "labels");
  // For mlm the masks are drawn in training, and a single number is a class.
  const bool is_labelled = rules_.task != Task::kMlm && given_labels.is_list();
  std::vector<int32_t> labels = is_labelled ? read_ids(given_labels, "labels") : padded;
  const bool is_aligned = rules_.task != Task::kSeq2Seq;
  if (!is_aligned && !is_labelled)
    throw BadRecord("the task seq2seq needs labels beside input_ids");
  if ((is_aligned && labels.size() != padded.size()) ||
      (mask.is_list() && mask.items().size() != padded.size())) {
    throw BadRecord("labels and attention_mask must be as long as input_ids ({})", padded.size());
  }
  flags_.clear();
  for (size_t i = 0; i < padded.size(); ++i) {
    if (mask.is_list() && mask.items()[i].as_float() == 0) continue;
    if (is_aligned && labels[i] != padded[i] && labels[i] != kNoLabel) {
      throw BadRecord("label {} is neither its input id nor -100; don't shift the labels", i + 1);
    }
    if (rules_.task == Task::kCausal && labels[i] == kNoLabel && !ids_.empty()) {
      throw BadRecord("labels leaves out some tokens, which needs --task sft");
    }
    ids_.push_back(padded[i]);
    flags_.push_back(is_aligned && labels[i] != kNoLabel ? 1 : 0);
  }
  if (rules_.task == Task::kMlm) {
    if (ends_with(ids_, closing_)) ids_.resize(ids_.size() - closing_.size());
    if (starts_with(ids_, tokenizer_.prefix())) {
      ids_.erase(ids_.begin(), ids_.begin() + std::ssize(tokenizer_.prefix()));
    }
  }
  if (!has_targets(rules_.task)) {
    add_document(/*add_ends=*/rules_.task == Task::kMlm);
    return;
  }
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
    flags_.resize(ids_.size());
    append(ids_, labels);
    flags_.resize(ids_.size(), 1);
    spool_.add_example(ids_, flags_, reference);
  }
}

}  // namespace riata
