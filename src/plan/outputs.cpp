#include "base/log.h"
#include "checkpoint/finder.h"
#include "data/dataset_request.h"
#include "data/options.h"
#include "infer/eval_files.h"
#include "infer/test_set.h"
#include "plan/demand.h"
#include "plan/options.h"
#include "pretrained/source_model.h"
#include "store/export_record.h"
#include "train/run_request.h"

namespace riata {
namespace {

// The dataset as training will find it.
struct Data {
  bool is_ready = false;
  bool holds_out = true;
  std::optional<RunRecord> facts;  // nothing if only making it would tell
};

RunRecord facts_of(const Dataset& dataset) {
  return {.settings = {{kDatasetSetting, dataset.info().fingerprint}},
          .dataset_settings = dataset.info().settings,
          .examples = dataset.epoch_size(),
          .held_out = dataset.size(Split::kEval)};
}

Data look_at_data(const PlanOptions& options) {
  if (options.data.train_file.empty()) {
    const Dataset dataset(options.data.dataset_path());
    return {true, dataset.size(Split::kEval) > 0 || !options.data.eval_file.empty(),
            facts_of(dataset)};
  }
  Data data{.holds_out = options.data.eval_fraction > 0 || !find_inputs(options.data).eval.empty()};
  // With no run to compare it with, reading all the text here would be time lost.
  if (!holds_run(options.run_dir())) return data;
  if (options.data.vocab_size && !tokenizer_is_up_to_date(options.data)) return data;
  const DatasetRequest request(options.data);
  // One process checks only the first part of a large file.
  const uint64_t gib = request.existing() ? fs::file_size(options.data.dataset_path()) >> 30 : 0;
  data.is_ready = request.is_met({0, static_cast<int>(gib) + 1});
  if (data.is_ready) {
    data.facts = facts_of(request.existing().value());
    return data;
  }
  static_cast<void>(request.require_replaceable());
  const auto run = RunRecord::read(options.run_dir());
  if (run && describe_changes(run->dataset_settings, request.info().settings).empty())
    data.facts = run;
  return data;
}

// The state in the newest checkpoint that can be used. Reading them whole is slow.
std::optional<RunState> newest_state(const PlanOptions& options, bool read_whole) {
  std::string fault;
  for (const CheckpointFolder& folder : list_checkpoints(options.run_dir() / "checkpoints")) {
    if (!folder.has_manifest) continue;
    try {
      const Checkpoint checkpoint = open_checkpoint(folder.path);
      if (read_whole) read_own_pieces(checkpoint.catalog);
      return RunState::from_json(checkpoint.info.state, folder.path);
    } catch (const InputError& error) {
      fault = error.what();
    }
  }
  if (fault.empty() || !read_whole || options.overwrite || options.checkpoints.local_dir)
    return std::nullopt;
  throw InputError(
      "{}\nNo other checkpoint of this run is usable: fix this one, or start again with "
      "--overwrite",
      fault);
}

// Nothing while the model or the tokenizer has yet to be downloaded or made.
std::optional<RunState> run_to_judge(const PlanOptions& options, const Data& data,
                                     const std::optional<RunState>& saved) {
  if (!data.facts || !holds_run(options.run_dir())) return std::nullopt;
  ModelChoice choice = model_to_train(options.source);
  const Settings& made_with = data.facts->dataset_settings;
  if (made_with.contains("task") && made_with.at("task") == task_name(Task::kClassify))
    choice.suit(Task::kClassify, some_classes(choice));
  if (!choice.from_scratch && !has_weights(choice.folder)) return std::nullopt;
  Settings inputs = SourceModel(choice).fingerprint();
  inputs[kDatasetSetting] = data.facts->settings.at(kDatasetSetting);
  return requested_run(options, inputs, data.facts->examples, 1, saved);
}

// `model` is the fingerprint that the run's model will have.
bool is_scored(const PlanOptions& options, const RunRecord& facts, const std::string& model) {
  const std::string& dataset = facts.settings.at(kDatasetSetting);
  Settings made_with = facts.dataset_settings;
  const Scored wanted{.settings = score_settings(
                          options.infer, find_task(made_with["task"]).value_or(Task::kCausal),
                          dataset, facts.held_out, model),
                      .is_result_of_run = true,
                      .test_set = identify_test_set(made_with, dataset)};
  return judge_scores(options.run_dir(), wanted, options.overwrite).verdict == Verdict::kUpToDate;
}

// The model that was last scored, which the same run gives again.
std::string model_last_scored(const fs::path& run_dir) {
  for (const ScoreFiles& files : list_score_files(run_dir)) {
    const auto scored = files.read();
    if (scored && scored->is_result_of_run) return scored->setting(kModelSetting);
  }
  return "";
}

}  // namespace

std::vector<std::string_view> parts_with_work(const PlanOptions& options) {
  log::silence();  // The steps say it all again.
  const bool overwrite = options.overwrite;
  const Data data = look_at_data(options);
  std::optional<RunState> saved = newest_state(options, !data.is_ready && !overwrite);
  const std::optional<RunState> requested = run_to_judge(options, data, saved);
  const Action action = requested ? judge_run(*requested, saved, options).action : Action::kStart;

  ExportRecord wanted{
      .run = ExportRecord::name_run(options.run_dir() / "checkpoints", options.output_folder()),
      .step = INT64_MAX};
  if (requested) wanted = ExportRecord::of_finished_run(options, requested->made_from());
  const bool gathers =
      judge_export(options.output_folder(), wanted, overwrite) != Verdict::kUpToDate;
  const auto is_at_end = [&] {
    return saved && requested && saved->ends_run_of(requested->total_steps);
  };
  if (gathers && is_at_end() && data.is_ready && !overwrite) saved = newest_state(options, true);
  const bool trains = action == Action::kStart || (action == Action::kResume && !is_at_end()) ||
                      fs::exists(options.run_dir() / "unfinished");

  bool evaluates = data.holds_out;
  if (evaluates && (!options.data.train_file.empty() || options.data.eval_file.empty())) {
    const auto run = RunRecord::read(options.run_dir());
    std::string model;
    if (requested && !trains && !gathers) {
      model = fingerprint_model(find_model_to_run(options.infer, kEvaluate).choice);
    } else if (requested && run && run->settings == requested->made_from()) {
      model = model_last_scored(options.run_dir());
    }
    const RunRecord unknown{.settings = {{kDatasetSetting, ""}}};
    evaluates = !is_scored(options, data.facts.value_or(unknown), model) || trains || gathers;
  }

  std::vector<std::string_view> parts;
  if (!options.data.train_file.empty() && (trains || !data.is_ready))
    parts.emplace_back("preprocess");
  if (trains) parts.emplace_back("train");
  if (trains || gathers) parts.emplace_back("gather");
  if (evaluates) parts.emplace_back("evaluate");
  return parts;
}

}  // namespace riata
