#include "engine/workload.h"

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
  const int64_t targets = std::ranges::count(example.is_target, 1);
  if (task == Task::kMlm) {
    return {tokens, 0, std::llround(std::ceil(masked_share * static_cast<double>(tokens)))};
  }
  return {tokens, task == Task::kSeq2Seq ? tokens - targets : 0, targets};
}

void add(Extent::Rows& rows, int64_t tokens) {
  const auto length = static_cast<double>(tokens);
  rows = {rows.count + length, std::max(rows.longest, length), rows.pairs + length * length,
          rows.examples + 1};
}

void add(Extent& extent, const ExampleSize& example) {
  add(extent.tokens, example.tokens - example.source);
  add(extent.source, example.source);
  extent.labels += static_cast<double>(example.labels);
}

double tokens_in(const Extent& extent) { return extent.tokens.count + extent.source.count; }

// In every respect.
Extent larger(const Extent& a, const Extent& b) {
  const auto rows = [](const Extent::Rows& x, const Extent::Rows& y) {
    return Extent::Rows{std::max(x.count, y.count), std::max(x.longest, y.longest),
                        std::max(x.pairs, y.pairs), std::max(x.examples, y.examples)};
  };
  return {rows(a.tokens, b.tokens), rows(a.source, b.source), std::max(a.labels, b.labels)};
}

// The same mix of examples, `factor` times as many.
Extent scaled(Extent extent, double factor) {
  for (Extent::Rows* rows : {&extent.tokens, &extent.source}) {
    rows->count *= factor;
    rows->pairs *= factor;
    rows->examples *= factor;
  }
  extent.labels *= factor;
  return extent;
}

// The same mix, with `tokens` in all and an example of `longest` among them.
Extent grown(const Extent& extent, int64_t tokens, int64_t longest) {
  if (tokens == 0 || tokens_in(extent) == 0) return {};
  Extent result = scaled(extent, static_cast<double>(tokens) / tokens_in(extent));
  const double stretch =
      static_cast<double>(longest) / (extent.tokens.longest + extent.source.longest);
  for (Extent::Rows* rows : {&result.tokens, &result.source}) {
    rows->longest = std::min(rows->longest * std::max(stretch, 1.0), rows->count);
  }
  return result;
}

}  // namespace

Workload sample_workload(const Dataset& dataset, const Options& options, int64_t batch_size,
                         int64_t total_steps) {
  const int64_t longest = dataset.info().longest_example;
  const int64_t held_out = held_out_count(options, dataset.size(Split::kEval));
  Workload workload{
      .longest = longest,
      .held_out_tokens = std::min(dataset.total_tokens(Split::kEval), held_out * longest)};
  const Sampler sampler(dataset.size(Split::kTrain), batch_size, options.integer("seed"));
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
        sizes.push_back(size_of(example, dataset.info().task, options.real("mlm_probability")));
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

Cut cut_workload(const Workload& workload, int ranks, int64_t micro_batch_tokens,
                 int64_t attention_length) {
  Cut cut;
  Extent all;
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
      const double before = tokens_in(all);
      for (const MicroBatch& items : share) {
        Extent extent;
        for (const size_t item : items) {
          add(extent, step[item]);
          add(all, step[item]);
        }
        cut.largest = larger(cut.largest, extent);
      }
      most = std::max(most, tokens_in(all) - before);
    }
    busiest_tokens += most * repeats;
    cut.micro_batches += static_cast<double>(by_rank.front().size()) * repeats;
    cut.ever_accumulates = cut.ever_accumulates || by_rank.front().size() > 1;
  }
  cut.typical = scaled(all, busiest_tokens / cut.micro_batches / std::max(tokens_in(all), 1.0));
  cut.micro_batches /= static_cast<double>(workload.steps.size());

  const auto fullest = [&](int64_t share) {
    return std::max(std::min(share, micro_batch_tokens), std::min(share, workload.longest));
  };
  if (!workload.has_every_step && shortest < workload.longest) {
    const int64_t share = divide_up(std::ssize(workload.steps.front()), ranks) * workload.longest;
    cut.largest = larger(cut.largest, grown(all, fullest(share), workload.longest));
    cut.ever_accumulates = share > micro_batch_tokens;
  }
  const int64_t held_out =
      std::min(workload.held_out_tokens, workload.held_out_tokens / ranks + workload.longest);
  cut.largest_held_out = grown(all, fullest(held_out), workload.longest);
  return cut;
}

}  // namespace riata
