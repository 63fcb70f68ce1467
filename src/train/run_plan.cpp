#include "train/run_plan.h"

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "data/sampler.h"
#include "options/deepspeed.h"

namespace riata {
namespace {

bool is_per_device(const Options& options) {
  const bool per_device = options.given("per_device_train_batch_size");
  if (!per_device && !options.given("gradient_accumulation_steps")) return false;
  if (options.given("batch_size")) {
    throw InputError(
        "--batch-size and {} both set the batch size; keep one",
        per_device ? "--per-device-train-batch-size" : "--gradient-accumulation-steps");
  }
  return true;
}

}  // namespace

int64_t batch_size_for(const Options& options, int ranks) {
  if (!is_per_device(options)) return options.integer("batch_size");
  // The defaults are Trainer's.
  return ranks * options.if_given<int64_t>("per_device_train_batch_size").value_or(8) *
         options.if_given<int64_t>("gradient_accumulation_steps").value_or(1);
}

int64_t steps_for(const Options& options, int64_t examples, int64_t batch_size) {
  if (options.integer("max_steps") >= 0) return options.integer("max_steps");
  const Sampler sampler(examples, batch_size, 0);
  return static_cast<int64_t>(
      std::ceil(options.real("epochs") * static_cast<double>(sampler.steps_per_epoch())));
}

RunState plan_run(const Options& options, const World& world, const Dataset& dataset,
                  const SourceModel& source, const std::optional<RunState>& saved) {
  if (dataset.size(Split::kTrain) == 0) {
    throw InputError("{} has no examples to train on", dataset_path(options).string());
  }
  if (options.given("eval_steps") && dataset.size(Split::kEval) == 0) {
    log::warning("--eval-steps does nothing without --eval-file or --eval-fraction");
  }
  if (options.given("deepspeed")) {
    world.on_root([&] { log_deepspeed_tuning(options.path("deepspeed")); });
  }
  RunState run{.settings = options.result_settings(kTrain)};
  world.on_root([&] { run.settings.merge(source.fingerprint()); });
  run = RunState::from_json(world.broadcast(run.to_json()), {});
  run.settings["the dataset"] = dataset.info().fingerprint;
  // A size for each device is converted once, so that the run stays the same on another allocation.
  const bool is_converted =
      is_per_device(options) && saved && describe_changes(saved->settings, run.settings).empty();
  run.batch_size = is_converted ? saved->batch_size : batch_size_for(options, world.size());
  run.total_steps = steps_for(options, dataset.size(Split::kTrain), run.batch_size);
  return run;
}

bool carries_on(const RunState& planned, const RunState& saved, const Options& options) {
  Settings before = saved.settings;
  Settings now = planned.settings;
  before["batch_size"] = std::to_string(saved.batch_size);
  now["batch_size"] = std::to_string(planned.batch_size);
  if (planned.total_steps < saved.total_steps) {
    before["the number of steps"] = std::to_string(saved.total_steps);
    now["the number of steps"] = std::to_string(planned.total_steps);
  }
  const std::string changes = describe_changes(before, now);
  if (changes.empty()) return true;
  if (!options.flag("overwrite")) {
    throw InputError(
        "{} holds another run: {}. Use another --run-dir, or replace that run with "
        "--overwrite",
        options.run_dir().string(), changes);
  }
  log::warning("replacing the run in {}: {}", options.run_dir().string(), changes);
  return false;
}

}  // namespace riata
