#include "base/random.h"
#include "tasks/objective.h"

namespace riata {
namespace {

// Keep the keys of different uses apart.
constexpr uint64_t kSourceStream = 1;
constexpr uint64_t kMaskStream = 2;
constexpr uint64_t kSecondStream = 3;
constexpr uint64_t kMismatchKey = 4;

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

// For the outcomes from `first` on, which have equal numbers of groups.
auto slopes_for(std::shared_ptr<const Criterion> criterion, std::shared_ptr<Judging> judging,
                size_t first) {
  const size_t count = judging->outcomes.size() - first;
  return [=, criterion = std::move(criterion), judging = std::move(judging)](
             std::span<const double> scores, std::span<double> slopes) {
    const size_t each = scores.size() / count;
    for (size_t i = 0; i < count; ++i) {
      Outcome& outcome = judging->outcomes[first + i];
      const auto own = scores.subspan(i * each, each);
      outcome.scores.assign(own.begin(), own.end());
      criterion->loss(outcome, judging->baseline, slopes.subspan(i * each, each));
    }
  };
}

}  // namespace

ExampleReader reader_of(const Dataset& dataset, Split split, Sides sides) {
  return [&dataset, split, sides](int64_t index, Example& example) {
    dataset.read(split, index, example);
    if (dataset.info().task != Task::kKto || sides == Sides::kMatched) return;
    Example other;
    dataset.read(split, static_cast<int64_t>(shuffled(index, dataset.size(split), kMismatchKey)),
                 other);
    const auto prompt_of = [](const Example& each) {
      return std::ranges::count(each.is_target, 0);
    };
    const int64_t prompt = prompt_of(example);
    std::vector<int32_t> mismatched(example.tokens.begin(), example.tokens.begin() + prompt);
    mismatched.insert(mismatched.end(), other.tokens.begin() + prompt_of(other),
                      other.tokens.end());
    mismatched.resize(std::min<size_t>(mismatched.size(), dataset.info().longest_example));
    if (sides == Sides::kMismatched) example = {.label = example.label};
    example.tokens.insert(example.tokens.end(), mismatched.begin(), mismatched.end());
    example.is_target.insert(example.is_target.end(), prompt, kSecondFlag);
    example.is_target.resize(example.tokens.size(), kSecondFlag | kTargetFlag);
  };
}

Batch make_batch(const Objective& objective, const Moment& moment, std::span<const int64_t> indices,
                 const MicroBatch& items, const ExampleReader& read, at::Device device,
                 const std::shared_ptr<Judging>& judging) {
  const size_t first_outcome = objective.criterion ? judging->outcomes.size() : 0;
  Judge judge;
  Rows tokens, source;
  std::vector<int64_t> label_rows, labels, types;
  std::vector<float> weights;
  Example example;
  for (const size_t item : items) {
    const int64_t index = indices[item];
    read(index, example);
    const Labelled labelled =
        objective.label(example, random_key(moment.seed, moment.epoch, index, kMaskStream));
    if (labelled.labels.empty()) continue;
    for (const auto& [position, token, weight, group] : labelled.labels) {
      label_rows.push_back(std::ssize(tokens.ids) + position);
      labels.push_back(token);
      weights.push_back(weight);
      if (objective.criterion) judge.groups.push_back(judge.count + group);
    }
    judge.count += labelled.groups;
    if (objective.criterion)
      judging->outcomes.push_back({.example = index, .targets = labelled.targets});
    types.insert(types.end(), labelled.types.begin(), labelled.types.end());
    tokens.add(labelled.tokens, random_key(moment.seed, moment.step, index));
    tokens.add(labelled.second, random_key(moment.seed, moment.step, index, kSecondStream));
    source.add(labelled.source, random_key(moment.seed, moment.step, index, kSourceStream));
  }
  if (judge.count > 0) judge.slopes = slopes_for(objective.criterion, judging, first_outcome);
  Batch batch{tokens.finish(device),
              source.finish(device),
              host_tensor(label_rows, device),
              {host_tensor(labels, device), host_tensor(weights, device), std::move(judge)}};
  if (!types.empty()) batch.tokens.types = host_tensor(types, device);
  return batch;
}

}  // namespace riata
