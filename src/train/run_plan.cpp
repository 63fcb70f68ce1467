#include "train/run_plan.h"

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "data/sampler.h"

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

int64_t batch_size_on(int ranks, const Options& options) {
  const auto given_or = [&](std::string_view name, int64_t trainers_default) {
    return options.given(name) ? options.integer(name) : trainers_default;
  };
  return ranks * given_or("per_device_train_batch_size", 8) *
         given_or("gradient_accumulation_steps", 1);
}

}  // namespace

RunState plan_run(const Options& options, const World& world, const Dataset& dataset,
                  const SourceModel& source, const std::optional<RunState>& saved) {
  if (dataset.size(Split::kTrain) == 0) {
    throw InputError("{} has no examples to train on", dataset_path(options).string());
  }
  if (options.given("eval_steps") && dataset.size(Split::kEval) == 0) {
    log::warning("--eval-steps does nothing without --eval-file or --eval-fraction");
  }
  RunState run{.settings = options.result_settings(kTrain)};
  world.on_root([&] { run.settings.merge(source.fingerprint()); });
  run = RunState::from_json(world.broadcast(run.to_json()), {});
  run.settings["the dataset"] = dataset.info().fingerprint;
  if (is_per_device(options)) {
    // Converted once, so that the run stays the same on another allocation.
    const bool same_run = saved && describe_changes(saved->settings, run.settings).empty();
    run.batch_size = same_run ? saved->batch_size : batch_size_on(world.size(), options);
  } else {
    run.batch_size = options.integer("batch_size");
  }
  run.total_steps = options.integer("max_steps");
  if (run.total_steps < 0) {
    const Sampler sampler(dataset.size(Split::kTrain), run.batch_size, 0);
    run.total_steps = static_cast<int64_t>(
        std::ceil(options.real("epochs") * static_cast<double>(sampler.steps_per_epoch())));
  }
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
