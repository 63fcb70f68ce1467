#include "data/token_columns.h"

#include <algorithm>

#include "data/record_layout.h"

namespace riata {
namespace {

std::vector<int32_t> read_ids(const Datum& record, std::string_view name, int32_t vocab_size) {
  const Datum list = list_field(record, name);
  if (!list.is_list()) throw BadRecord("{} is {}, not a list of token ids", name, describe(list));
  std::vector<int32_t> ids;
  for (const Datum& item : list.items()) {
    const int64_t id = item.as_integer();
    const bool is_known = id >= 0 && id < vocab_size;
    if (!item.is_integer() || !(is_known || (id == kNoLabel && name == "labels"))) {
      throw BadRecord(
          "{} holds {:.40}, and the tokenizer's ids run from 0 to {}; name the "
          "tokenizer that made them",
          name, to_json(item), vocab_size - 1);
    }
    ids.push_back(static_cast<int32_t>(id));
  }
  return ids;
}

// A number for each token; nothing if the record lacks the column.
std::vector<double> read_column(const Datum& record, std::string_view name, size_t tokens) {
  const Datum list = list_field(record, name);
  if (!list.is_list()) return {};
  if (list.items().size() != tokens) {
    throw BadRecord("{} must be as long as input_ids ({})", name, tokens);
  }
  std::vector<double> values;
  for (const Datum& item : list.items()) values.push_back(item.as_float());
  return values;
}

// Whether each token is the first of a packed example.
std::vector<bool> find_starts(const Datum& record, size_t tokens) {
  std::vector<bool> starts(tokens);
  if (const Datum lengths = list_field(record, "seq_lengths"); lengths.is_list()) {
    size_t at = 0;
    for (const Datum& length : lengths.items()) {
      if (at < tokens) starts[at] = true;
      at += std::min<size_t>(length.as_integer(), tokens + 1);
    }
    const std::vector<double> attended = read_column(record, "attention_mask", tokens);
    const bool rest_is_padding =
        at < attended.size() && std::ranges::max(std::span(attended).subspan(at)) == 0;
    if (at != tokens && !rest_is_padding) {
      throw BadRecord("seq_lengths must add up to the length of input_ids ({})", tokens);
    }
    return starts;
  }
  const std::vector<double> positions = read_column(record, "position_ids", tokens);
  for (size_t i = 1; i < positions.size(); ++i) starts[i] = positions[i] <= positions[i - 1];
  return starts;
}

void apply_masks(const Datum& record, std::vector<int32_t>& labels) {
  for (const char* name : {"completion_mask", "assistant_masks"}) {
    const std::vector<double> mask = read_column(record, name, labels.size());
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 0) labels[i] = kNoLabel;
    }
  }
}

}  // namespace

bool marks_answers(const Datum& record) {
  return list_field(record, "labels").is_list() ||
         list_field(record, "completion_mask").is_list() ||
         list_field(record, "assistant_masks").is_list();
}

std::vector<TokenRow> read_token_rows(const Datum& record, Task task, int32_t vocab_size) {
  const std::vector<int32_t> ids = read_ids(record, "input_ids", vocab_size);
  // For mlm the masks are drawn in training, and a single number is a class.
  const bool is_labelled = task != Task::kMlm && list_field(record, "labels").is_list();
  std::vector<int32_t> labels = is_labelled ? read_ids(record, "labels", vocab_size) : ids;
  const bool is_aligned = task != Task::kSeq2Seq;
  if (!is_aligned && !is_labelled)
    throw BadRecord("the task seq2seq needs labels beside input_ids");
  if (is_aligned && labels.size() != ids.size()) {
    throw BadRecord("labels must be as long as input_ids ({})", ids.size());
  }
  if (is_aligned && task != Task::kMlm) apply_masks(record, labels);
  const std::vector<double> attended = read_column(record, "attention_mask", ids.size());
  const std::vector<bool> starts = find_starts(record, ids.size());

  std::vector<TokenRow> rows(1);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!attended.empty() && attended[i] == 0) continue;
    if (starts[i] && !rows.back().ids.empty()) rows.emplace_back();
    TokenRow& row = rows.back();
    row.ids.push_back(ids[i]);
    if (!is_aligned) continue;
    if (labels[i] != ids[i] && labels[i] != kNoLabel) {
      throw BadRecord("label {} is neither its input id nor -100; don't shift the labels", i + 1);
    }
    if (task == Task::kCausal && labels[i] == kNoLabel && row.ids.size() > 1) {
      throw BadRecord("labels or a mask leaves out some tokens, which needs --task sft");
    }
    row.labels.push_back(labels[i]);
  }
  if (is_aligned) return rows;
  if (rows.size() > 1) throw BadRecord("seq_lengths and position_ids can't pack seq2seq examples");
  rows.front().labels = std::move(labels);
  return rows;
}

}  // namespace riata
