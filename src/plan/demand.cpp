#include "plan/demand.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "data/dataset_request.h"
#include "infer/eval_files.h"
#include "plan/text_sample.h"
#include "train/run_request.h"

namespace riata {
namespace {

constexpr int64_t kMostExamplesRead = 512;
constexpr int64_t kLargestBatch = 1 << 22;

// Nothing if the job would first make it, or make it again.
std::optional<Dataset> open_dataset(const PlanOptions& options) {
  const fs::path path = options.data.dataset_path();
  if (options.data.train_file.empty()) {
    if (!options.data.dataset && !fs::exists(path)) return std::nullopt;
    return Dataset(path);
  }
  try {
    Dataset dataset(path);
    // The size stands in for the hash that follows it, which would take reading every file.
    const uint64_t bytes = total_bytes(find_inputs(options.data).train);
    Settings made_with = dataset.info().settings;
    if (!made_with["train_file"].starts_with(fmt::format("{} bytes", bytes))) return std::nullopt;
    if (options_unlike(options.data, dataset.info()).empty()) return dataset;
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

HeldOutShape measure_held_out(const Dataset& dataset, const PlanOptions& options) {
  HeldOutShape held_out{.count = options.data.held_out_count(dataset.size(Split::kEval)),
                        .has_answers = has_targets(dataset.info().task)};
  const int64_t read = std::min(held_out.count, kMostExamplesRead);
  const std::vector<int64_t> scored = dataset.held_out(held_out.count);
  Example example;
  for (int64_t i = 0; i < read; ++i) {
    dataset.read(Split::kEval, scored[i * held_out.count / read], example);
    const int64_t target = example.is_target.empty() ? 0 : std::ssize(last_target(example));
    held_out.target = std::max(held_out.target, target);
    held_out.prompt = std::max(held_out.prompt, std::ssize(example.tokens) - target);
  }
  return held_out;
}

Demand from_dataset(const Dataset& dataset, const PlanOptions& options, int64_t batch_size) {
  const int64_t examples = dataset.epoch_size();
  if (examples == 0) {
    throw InputError("{} has no examples to train on", options.data.dataset_path().string());
  }
  const int64_t steps = steps_for(options, examples, batch_size);
  return {.batch_size = batch_size,
          .steps = steps,
          .workload = sample_workload(dataset, options.data, options.task.mlm_probability,
                                      batch_size, steps),
          .held_out = measure_held_out(dataset, options),
          .basis = fmt::format("the {} examples of {}", log::count(examples),
                               options.data.dataset_path().string())};
}

ExampleSize size_of(TextSample::Lengths lengths, Task task, const PlanOptions& options) {
  if (needs_classifier(task)) return {lengths.prompt + lengths.target, 0, has_pairs(task) ? 2 : 1};
  const double masked = task == Task::kMlm ? options.task.mlm_probability : 1;
  return {.tokens = lengths.prompt + lengths.target,
          .source = task == Task::kSeq2Seq ? lengths.prompt : 0,
          .labels = std::llround(std::ceil(masked * static_cast<double>(lengths.target)))};
}

Demand from_options(const TextSample& text, const PlanOptions& options, int64_t batch_size) {
  const ExampleSize longest = size_of(text.limit, text.task, options);
  const bool shares_limit = text.task == Task::kSft;
  Demand demand{.batch_size = batch_size,
                .workload = even_workload(longest, batch_size),
                .held_out = {.count = options.data.held_out_count(batch_size * kMostExamplesRead),
                             .prompt = shares_limit ? longest.tokens - 1 : text.limit.prompt,
                             .target = text.limit.target,
                             .has_answers = has_targets(text.task)},
                .basis = "no data, so every example is taken to be as long as the options allow"};
  if (options.max_steps >= 0) demand.steps = options.max_steps;
  return demand;
}

Demand from_text(const TextSample& text, const PlanOptions& options, int64_t batch_size) {
  Demand demand = from_options(text, options, batch_size);
  demand.steps = steps_for(options, text.train_examples, batch_size);
  demand.held_out.count = options.data.held_out_count(text.held_out_examples);
  demand.basis = fmt::format("about {} examples, from the input files at {} bytes a token",
                             log::count(text.train_examples), kBytesAToken);

  demand.held_out.prompt = std::ranges::max(text.examples, {}, &TextSample::Lengths::prompt).prompt;
  demand.held_out.target = std::ranges::max(text.examples, {}, &TextSample::Lengths::target).target;

  Workload seen;
  const int64_t examples = std::clamp<int64_t>(text.train_examples, 1, batch_size);
  for (size_t next = 0; next < text.examples.size();) {
    std::vector<ExampleSize>& step = seen.steps.emplace_back();
    while (std::ssize(step) < examples) {
      step.push_back(size_of(text.examples[next++ % text.examples.size()], text.task, options));
      seen.longest = std::max(seen.longest, step.back().tokens);
    }
  }
  demand.workload = {.steps = seen.steps,
                     .longest = demand.workload.longest,
                     .held_out_tokens = demand.held_out.count * seen.longest};
  seen.has_every_step = true;
  if (!options.data.concatenate) demand.if_short = std::move(seen);
  return demand;
}

}  // namespace

double Demand::mean_length() const {
  double tokens = 0;
  double examples = 0;
  for (const std::vector<ExampleSize>& step : workload.steps) {
    for (const ExampleSize& example : step) tokens += static_cast<double>(example.tokens);
    examples += static_cast<double>(step.size());
  }
  return tokens / examples;
}

Task planned_task(const PlanOptions& options) {
  if (const auto dataset = open_dataset(options)) return dataset->info().task;
  return choose_rules(options.data, find_inputs(options.data).train).task;
}

Classes some_classes(const ModelChoice& choice) {
  return choice.stored_config()
      .classifier()
      .value_or(Classifier{{Problem::kSingle, {"0", "1"}}})
      .classes;
}

Demand find_demand(const PlanOptions& options, const Model& model, int ranks) {
  const int64_t batch_size = batch_size_for(options, ranks);
  if (batch_size > kLargestBatch) {
    throw InputError("a plan takes at most {} examples a step; --batch-size doesn't count tokens",
                     log::count(kLargestBatch));
  }
  if (const auto dataset = open_dataset(options))
    return from_dataset(*dataset, options, batch_size);
  const TextSample text =
      sample_text(options, model.family.architecture == Architecture::kEncoderDecoder);
  if (options.data.train_file.empty()) return from_options(text, options, batch_size);
  if (text.examples.empty()) throw InputError("--train-file holds no records; check the files");
  return from_text(text, options, batch_size);
}

}  // namespace riata
