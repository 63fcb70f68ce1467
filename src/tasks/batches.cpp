#include "base/random.h"
#include "tasks/objective.h"

namespace riata {
namespace {

// Keep the keys of different uses apart.
constexpr uint64_t kSourceStream = 1;
constexpr uint64_t kMaskStream = 2;

struct Rows {
  std::vector<int64_t> lengths, ids;
  std::vector<uint64_t> keys;

  void add(const std::vector<int32_t>& tokens, uint64_t key) {
    if (tokens.empty()) return;
    ids.insert(ids.end(), tokens.begin(), tokens.end());
    lengths.push_back(std::ssize(tokens));
    keys.push_back(key);
  }

  [[nodiscard]] Tokens finish(at::Device device) const {
    if (ids.empty()) return {};
    const Sequences rows = make_sequences(lengths, keys, device);
    return {rows, host_tensor(ids, device), rows.position};
  }
};

}  // namespace

Batch make_batch(const Objective& objective, const Moment& moment, std::span<const int64_t> indices,
                 const MicroBatch& items, const std::function<void(int64_t, Example&)>& read,
                 at::Device device) {
  Rows tokens, source;
  std::vector<int64_t> label_rows, labels;
  std::vector<float> weights;
  Example example;
  for (const size_t item : items) {
    const int64_t index = indices[item];
    read(index, example);
    const Labelled labelled =
        objective(example, random_key(moment.seed, moment.epoch, index, kMaskStream));
    if (labelled.labels.empty()) continue;
    for (const auto& [position, token, weight] : labelled.labels) {
      label_rows.push_back(std::ssize(tokens.ids) + position);
      labels.push_back(token);
      weights.push_back(weight);
    }
    tokens.add(labelled.tokens, random_key(moment.seed, moment.step, index));
    source.add(labelled.source, random_key(moment.seed, moment.step, index, kSourceStream));
  }
  return {tokens.finish(device),
          source.finish(device),
          host_tensor(label_rows, device),
          {host_tensor(labels, device), host_tensor(weights, device)}};
}

}  // namespace riata
