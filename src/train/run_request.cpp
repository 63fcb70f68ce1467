#include "train/run_request.h"

#include <cmath>

#include "base/error.h"
#include "base/places.h"
#include "data/sampler.h"
#include "options/provenance.h"
#include "store/export_record.h"
#include "train/best_model.h"

namespace riata {
namespace {

bool is_per_device(const TrainOptions& options) {
  const bool per_device = options.per_device_train_batch_size.has_value();
  if (!per_device && !options.gradient_accumulation_steps) return false;
  if (options.given("batch_size")) {
    throw InputError(
        "--batch-size and {} both set the batch size; keep one",
        per_device ? "--per-device-train-batch-size" : "--gradient-accumulation-steps");
  }
  return true;
}

// All that is known of a run of the first release whose checkpoints are gone.
Settings describe_options(const Options& options) {
  Settings settings = options.result_settings(kTrain);
  Settings all = options.all_settings();
  for (const char* name : {"batch_size", "epochs", "max_steps"}) settings[name] = all[name];
  for (const char* name : {"model", "adapter"}) {
    const auto folder = options.given(name) ? try_find_model(all[name]) : std::nullopt;
    settings[name] = folder ? resolved(*folder).string() : all[name];
  }
  return settings;
}

// The model may have been gathered with other options, which is for that step to refuse.
bool model_stands(const TrainOptions& options, const Settings& made_from) {
  const ExportRecord wanted = ExportRecord::of_finished_run(options, made_from);
  const fs::path folder = options.output_folder();
  if (options.overwrite) return judge_export(folder, wanted, true) == Verdict::kUpToDate;
  const auto record = ExportRecord::read(folder);
  return record && record->is_of_same_run(wanted) && record->is_whole(folder);
}

}  // namespace

int64_t batch_size_for(const TrainOptions& options, int ranks) {
  if (!is_per_device(options)) return options.batch_size;
  // The defaults are Trainer's.
  return ranks * options.per_device_train_batch_size.value_or(8) *
         options.gradient_accumulation_steps.value_or(1);
}

int64_t steps_for(const TrainOptions& options, int64_t examples, int64_t batch_size) {
  if (options.max_steps >= 0) return options.max_steps;
  const Sampler sampler(examples, batch_size, 0);
  return static_cast<int64_t>(
      std::ceil(options.epochs * static_cast<double>(sampler.steps_per_epoch())));
}

RunState requested_run(const TrainOptions& options, Settings inputs, int64_t examples, int ranks,
                       const std::optional<RunState>& saved) {
  RunState run{.settings = options.result_settings(kTrain),
               .batch_size = batch_size_for(options, ranks)};
  run.settings.merge(inputs);
  run.settings["the exported step"] = BestModel::describe(options);
  // A size for each device is converted once, so that the run stays the same on another allocation.
  const Settings before = saved ? saved->made_from()
                                : RunRecord::read(options.run_dir()).value_or(RunRecord()).settings;
  if (is_per_device(options) && (saved || holds_run(options.run_dir())) && !before.empty() &&
      describe_changes(before, run.settings).empty()) {
    run.batch_size = std::stoll(before.at("batch_size"));
  }
  run.total_steps = steps_for(options, examples, run.batch_size);
  return run;
}

RunVerdict judge_run(const RunState& requested, const std::optional<RunState>& saved,
                     const TrainOptions& options) {
  const fs::path folder = options.run_dir();
  const auto record = RunRecord::read(folder);
  const bool has_finished = record && record->finished;
  if (!saved && !has_finished && !holds_model_of_run(folder)) return {};
  Output output{.claim = folder.string() + " holds another run",
                .way_out = "Use another --run-dir"};
  Settings wanted = requested.made_from();
  if (saved) {
    output.made_from = saved->made_from();
    if (requested.total_steps >= saved->total_steps && !saved->stopped_early)
      wanted.erase(kStepsSetting);
  } else if (record) {
    output.made_from = record->settings;
  } else if (const auto earlier = options_of_run(folder)) {
    output.made_from = describe_options(*earlier);
    wanted = describe_options(options);
  }
  const Comparison found = judge(output, wanted, options.overwrite);
  if (found.verdict != Verdict::kUpToDate) return {Action::kStart, found.changes};
  if (saved) return {Action::kResume};
  return {has_finished && model_stands(options, wanted) ? Action::kNone : Action::kStart};
}

}  // namespace riata
