#include "pretrained/model_choice.h"

#include <sstream>

#include "base/places.h"
#include "options/run_record.h"
#include "store/checkpoint.h"

namespace riata {
namespace {

std::vector<std::string> split_at_commas(const std::vector<std::string>& items) {
  std::vector<std::string> all;
  for (const std::string& item : items) {
    std::istringstream names(item);
    for (std::string name; std::getline(names >> std::ws, name, ',');) all.push_back(name);
  }
  return all;
}

bool holds_run_of_earlier_release(const fs::path& run_dir) {
  if (const auto record = RunRecord::read(run_dir)) {
    return !record->settings.contains(kVocabularySetting);
  }
  for (const CheckpointFolder& folder : list_checkpoints(run_dir / "checkpoints")) {
    if (folder.has_manifest)
      return read_file(folder.path / kManifestName).find(kVocabularySetting) == std::string::npos;
  }
  return fs::exists(run_dir / "metrics.jsonl");  // Its checkpoints may lie on the nodes.
}

}  // namespace

ModelChoice model_to_train(const ModelOptions& options) {
  ModelChoice choice{.name = options.model.value_or(""),
                     .folder = options.model_folder(),
                     .tokenizer = options.with_token_changes(options.tokenizer_folder()),
                     .lora = {.rank = options.lora_r,
                              .alpha = options.lora_alpha,
                              .dropout = options.lora_dropout,
                              .targets = split_at_commas(options.lora_targets),
                              .saved_modules = split_at_commas(options.lora_modules_to_save),
                              .parameters = split_at_commas(options.lora_target_parameters)},
                     .from_scratch = options.from_scratch,
                     .seed = options.seed,
                     .dropout = options.dropout,
                     .balancing = options.router_aux_loss_coef,
                     .is_to_train = true};
  if (options.adapter) choice.adapter = find_model(*options.adapter);
  choice.has_earlier_rules =
      !choice.tokenizer.has_changes() && holds_run_of_earlier_release(options.run_dir());
  return choice;
}

}  // namespace riata
