#include "model/batch.h"

#include <algorithm>

#include "base/random.h"

namespace riata {
namespace {

// Keep the keys of different uses apart.
constexpr uint64_t kSourceStream = 1;
constexpr uint64_t kMaskStream = 2;

Tokens uploaded(const Tokens& tokens, at::Device device) {
  const Sequences rows = tokens.rows.to(device);
  return {rows, upload(tokens.ids, device), rows.position};
}

}  // namespace

Batch Batch::to(at::Device device) const {
  return {uploaded(tokens, device), uploaded(source, device), upload(label_rows, device),
          upload(labels, device)};
}

void BatchBuilder::Rows::add(const std::vector<int32_t>& tokens, uint64_t key) {
  ids.insert(ids.end(), tokens.begin(), tokens.end());
  lengths.push_back(std::ssize(tokens));
  keys.push_back(key);
}

Tokens BatchBuilder::Rows::finish(at::Device device) const {
  if (ids.empty()) return {};
  const Sequences rows = make_sequences(lengths, keys, device);
  return {rows, host_tensor(ids, device), rows.position};
}

void BatchBuilder::add(const Example& example, int64_t index) {
  const size_t labels_before = labels_.size();
  std::vector<int32_t> inputs;
  std::vector<int32_t> source;
  if (objective_->task == Task::kSeq2Seq) {
    inputs = predict_target(example, source);
  } else if (objective_->task == Task::kMlm) {
    inputs = predict_masked(example, random_key(objective_->seed, epoch_, index, kMaskStream));
  } else {
    inputs = predict_next(example);
  }
  if (labels_.size() == labels_before) return;
  tokens_.add(inputs, random_key(objective_->seed, step_, index));
  if (!source.empty())
    source_.add(source, random_key(objective_->seed, step_, index, kSourceStream));
}

void BatchBuilder::label(int64_t position, int32_t token) {
  label_rows_.push_back(std::ssize(tokens_.ids) + position);
  labels_.push_back(token);
}

// The last label and all that follows it needn't go in.
std::vector<int32_t> BatchBuilder::predict_next(const Example& example) {
  int64_t length = 0;
  for (int64_t next = 1; next < std::ssize(example.tokens); ++next) {
    if (example.is_target[next] == 0) continue;
    label(next - 1, example.tokens[next]);
    length = next;
  }
  return {example.tokens.begin(), example.tokens.begin() + length};
}

std::vector<int32_t> BatchBuilder::predict_target(const Example& example,
                                                  std::vector<int32_t>& source) {
  const int64_t first = std::ranges::find(example.is_target, 1) - example.is_target.begin();
  if (first == 0) return {};
  source.assign(example.tokens.begin(), example.tokens.begin() + first);
  std::vector<int32_t> inputs{static_cast<int32_t>(objective_->decoder_start_id)};
  for (int64_t i = first; i < std::ssize(example.tokens); ++i) {
    label(i - first, example.tokens[i]);
    inputs.push_back(example.tokens[i]);
  }
  inputs.pop_back();
  return inputs;
}

std::vector<int32_t> BatchBuilder::predict_masked(const Example& example, uint64_t key) {
  const Objective& rules = *objective_;
  const auto is_special = [&](int32_t id) {
    return std::ranges::binary_search(rules.special_ids, id);
  };
  std::vector<int32_t> inputs = example.tokens;
  for (int64_t position = 0; position < std::ssize(inputs); ++position) {
    int32_t& token = inputs[position];
    if (is_special(token) || to_uniform(random_key(key, position, 0)) >= rules.chosen_share)
      continue;
    label(position, token);
    const double fate = to_uniform(random_key(key, position, 1));
    if (fate < rules.masked_share) {
      token = rules.mask_id;
    } else if (fate < rules.masked_share + rules.swapped_share) {
      int draw = 2;
      do {
        token = static_cast<int32_t>(random_key(key, position, draw++) % rules.vocab_size);
      } while (is_special(token));
    }
  }
  return inputs;
}

Batch BatchBuilder::finish(at::Device device) const {
  return {tokens_.finish(device), source_.finish(device), host_tensor(label_rows_, device),
          host_tensor(labels_, device)};
}

}  // namespace riata
