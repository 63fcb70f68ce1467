#include "layout/workload.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "data/sampler.h"

namespace riata {
namespace {

// Each costs a few small reads at start-up.
constexpr int64_t kMostExamplesRead = 512;
// A larger batch changes nothing but the number of micro-batches.
constexpr int64_t kLargestBatchCut = 1 << 16;

ExampleSize size_of(const Example& example, Task task, double masked_share) {
  const int64_t tokens = std::ssize(example.tokens);
  if (needs_classifier(task)) return {tokens, 0, has_pairs(task) ? 2 : 1};
  const int64_t targets = std::ranges::count_if(
      example.is_target, [](uint8_t flag) { return (flag & kTargetFlag) != 0; });
  if (task == Task::kMlm) {
    return {tokens, 0, std::llround(std::ceil(masked_share * static_cast<double>(tokens)))};
  }
  return {tokens, task == Task::kSeq2Seq ? tokens - targets : 0, targets};
}

void add(BatchShape::Rows& rows, int64_t tokens) {
  const auto length = static_cast<double>(tokens);
  rows = {rows.count + length, std::max(rows.longest, length), rows.pairs + length * length,
          rows.examples + 1};
}

void add(BatchShape& shape, const ExampleSize& example) {
  add(shape.tokens, example.tokens - example.source);
  add(shape.source, example.source);
  shape.labels += static_cast<double>(example.labels);
}

// In every respect.
BatchShape larger(const BatchShape& a, const BatchShape& b) {
  const auto rows = [](const BatchShape::Rows& x, const BatchShape::Rows& y) {
    return BatchShape::Rows{std::max(x.count, y.count), std::max(x.longest, y.longest),
                            std::max(x.pairs, y.pairs), std::max(x.examples, y.examples)};
  };
  return {rows(a.tokens, b.tokens), rows(a.source, b.source), std::max(a.labels, b.labels)};
}

// The same mix of examples, `factor` times as many.
BatchShape scaled(BatchShape shape, double factor) {
  for (BatchShape::Rows* rows : {&shape.tokens, &shape.source}) {
    rows->count *= factor;
    rows->pairs *= factor;
    rows->examples *= factor;
  }
  shape.labels *= factor;
  return shape;
}

// The same mix, with `tokens` in all and an example of `longest` among them.
BatchShape grown(const BatchShape& shape, int64_t tokens, int64_t longest) {
  if (tokens == 0 || shape.rows() == 0) return {};
  BatchShape result = scaled(shape, static_cast<double>(tokens) / shape.rows());
  const double stretch =
      static_cast<double>(longest) / (shape.tokens.longest + shape.source.longest);
  for (BatchShape::Rows* rows : {&result.tokens, &result.source}) {
    rows->longest = std::min(rows->longest * std::max(stretch, 1.0), rows->count);
  }
  return result;
}

}  // namespace

Workload sample_workload(const Dataset& dataset, const DataOptions& options, double masked_share,
                         int64_t batch_size, int64_t total_steps) {
  const int64_t longest = dataset.info().longest_example;
  const int64_t held_out = options.held_out_count(dataset.size(Split::kEval));
  Workload workload{
      .longest = longest,
      .held_out_tokens = std::min(dataset.total_tokens(Split::kEval), held_out * longest)};
  const Sampler sampler(dataset, batch_size, options.seed);
  Example example;
  int64_t read = 0;
  for (int64_t step = 1; step <= std::max<int64_t>(total_steps, 1); ++step) {
    if (read >= kMostExamplesRead) return workload;
    std::vector<ExampleSize>& sizes = workload.steps.emplace_back();
    for (const int64_t index : sampler.examples_of(step)) {
      if (std::ssize(sizes) >= kMostExamplesRead) {
        sizes.push_back(sizes[sizes.size() - kMostExamplesRead]);
      } else {
        dataset.read(Split::kTrain, index, example);
        sizes.push_back(size_of(example, dataset.info().task, masked_share));
      }
    }
    read += std::ssize(sizes);
  }
  workload.has_every_step = std::ssize(workload.steps.front()) <= kMostExamplesRead;
  return workload;
}

Workload even_workload(const ExampleSize& example, int64_t batch_size) {
  return {.steps = {std::vector<ExampleSize>(batch_size, example)},
          .has_every_step = true,
          .longest = example.tokens};
}

Batching batch_workload(const Workload& workload, int ranks, int64_t micro_batch_tokens,
                        int64_t attention_length) {
  Batching batching;
  BatchShape all;
  double busiest_tokens = 0;
  int64_t shortest = workload.longest;
  for (const std::vector<ExampleSize>& step : workload.steps) {
    const int64_t count = std::min(std::ssize(step), kLargestBatchCut);
    const double repeats = static_cast<double>(step.size()) / static_cast<double>(count);
    std::vector<int64_t> lengths(count);
    std::ranges::transform(step.begin(), step.begin() + count, lengths.begin(),
                           &ExampleSize::tokens);
    shortest = std::min(shortest, std::ranges::min(lengths));
    const auto by_rank = split_batch(lengths, ranks, micro_batch_tokens, attention_length);
    double most = 0;
    for (const std::vector<MicroBatch>& share : by_rank) {
      const double before = all.rows();
      for (const MicroBatch& items : share) {
        BatchShape shape;
        for (const size_t item : items) {
          add(shape, step[item]);
          add(all, step[item]);
        }
        batching.largest = larger(batching.largest, shape);
      }
      most = std::max(most, all.rows() - before);
    }
    busiest_tokens += most * repeats;
    batching.micro_batches += static_cast<double>(by_rank.front().size()) * repeats;
    batching.most_micro_batches =
        std::max(batching.most_micro_batches, std::ssize(by_rank.front()));
  }
  batching.typical =
      scaled(all, busiest_tokens / batching.micro_batches / std::max(all.rows(), 1.0));
  // Examples of these lengths would cost the same attention.
  for (BatchShape::Rows* rows : {&batching.typical.tokens, &batching.typical.source}) {
    rows->longest = rows->pairs / std::max(rows->count, 1.0);
  }
  batching.micro_batches /= static_cast<double>(workload.steps.size());

  const auto fullest = [&](int64_t share) {
    return std::max(std::min(share, micro_batch_tokens), std::min(share, workload.longest));
  };
  if (!workload.has_every_step && shortest < workload.longest) {
    const int64_t share = divide_up(std::ssize(workload.steps.front()), ranks) * workload.longest;
    batching.largest = larger(batching.largest, grown(all, fullest(share), workload.longest));
    // Two bins together are always more than one could hold.
    if (share > micro_batch_tokens)
      batching.most_micro_batches =
          std::max(batching.most_micro_batches, 2 * divide_up(share, micro_batch_tokens));
  }
  const int64_t held_out =
      std::min(workload.held_out_tokens, workload.held_out_tokens / ranks + workload.longest);
  batching.largest_held_out = grown(all, fullest(held_out), workload.longest);
  return batching;
}

}  // namespace riata
