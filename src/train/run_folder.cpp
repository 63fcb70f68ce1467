#include "train/run_folder.h"

#include "base/log.h"
#include "base/places.h"
#include "data/dataset_request.h"
#include "report/score_files.h"
#include "store/export_record.h"
#include "train/metrics.h"

namespace riata {
namespace {

void write_recipe(const TrainOptions& options) {
  write_file_atomically(options.run_dir() / "recipe.toml", options.to_recipe());
}

bool is_input(const fs::path& path, const TrainOptions& options) {
  const auto names_it = [&](const std::optional<std::string>& name) {
    const auto folder = name ? try_find_model(*name) : std::nullopt;
    return folder && lies_within(*folder, path);
  };
  const ModelOptions& source = options.source;
  return names_it(source.model) || names_it(source.adapter) || names_it(source.tokenizer) ||
         (source.chat_template && lies_within(*source.chat_template, path));
}

void remove_model(const fs::path& folder, const TrainOptions& options) {
  const auto record = ExportRecord::read(folder);
  if (record && !is_input(folder, options) &&
      record->run == ExportRecord::name_run(options.run_dir() / "checkpoints", folder)) {
    record->remove(folder);
  }
}

}  // namespace

void record_run(const TrainOptions& options, const RunState& state, const Dataset& dataset,
                bool finished) {
  if (!finished) write_recipe(options);
  RunRecord record{.settings = state.made_from(),
                   .finished = finished,
                   .dataset = options.data.dataset_path(),
                   .dataset_settings = dataset.info().settings,
                   .examples = dataset.epoch_size(),
                   .held_out = dataset.size(Split::kEval),
                   .losses = dataset.info().losses};
  record.losses.insert(record.losses.end(), log::losses().begin(), log::losses().end());
  register_user(record.dataset, options.run_dir());
  record.write(options.run_dir());
}

void remove_results(const TrainOptions& options, const Settings& settings) {
  const fs::path run = options.run_dir();
  // Those of an untuned model on the same examples are what this run's are compared with.
  for (const ScoreFiles& files : list_score_files(run)) {
    const auto scores = files.read();
    if (scores && (scores->is_result_of_run ||
                   scores->setting(kDatasetSetting) != settings.at(kDatasetSetting))) {
      files.remove();
    }
  }
  for (const char* name : {kScoredBatchesName, "report.html", "timeline.json"})
    fs::remove_all(run / name);
  remove_model(run / "model", options);
  remove_model(options.output_folder(), options);
  const auto earlier = RunRecord::read(run);
  if (!earlier) return;
  const fs::path own_dataset = resolved(run / "data.h5");
  if (resolved(earlier->dataset) == own_dataset &&
      resolved(options.data.dataset_path()) != own_dataset && !fs::exists(run / "data.h5.runs")) {
    fs::remove(run / "data.h5");
  }
  if (!options.data.vocab_size && !is_input(run / "tokenizer", options) &&
      fs::exists(run / "tokenizer" / "riata_tokenizer.json")) {
    fs::remove_all(run / "tokenizer");
  }
}

void forget_later_steps(const TrainOptions& options, int64_t last_step) {
  write_recipe(options);
  const Metrics trimmed(options.run_dir(), last_step, last_step, std::nullopt);
}

}  // namespace riata
