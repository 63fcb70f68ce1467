#include "pretrained/model_choice.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/places.h"
#include "model/facts.h"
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

LoraPatterns patterns_of(const std::vector<std::string>& words, const char* flag) {
  Json patterns;
  for (const std::string& word : words) {
    const size_t equals = std::min(word.rfind('='), word.size() - 1);
    patterns[word.substr(0, equals)] =
        Json::parse(word.substr(equals + 1), nullptr, /*allow_exceptions=*/false);
  }
  return read_patterns(patterns, flag);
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

// As in TRL, preferences are learnt without dropout.
void ModelChoice::suit(Task task, const Classes& of_data) {
  if (needs_classifier(task)) classes = of_data;
  if (!dropout && (has_pairs(task) || task == Task::kKto)) dropout = 0;
}

ModelConfig ModelChoice::stored_config() const {
  ModelConfig made(folder / "config.json", dropout, balancing);
  if (!adapter || !fs::exists(*adapter / kClassifierFile)) return made;
  const fs::path path = *adapter / kClassifierFile;
  if (const auto classifier = Classifier::of(read_json(path), path))
    made.set_classifier(*classifier);
  return made;
}

ModelConfig ModelChoice::config() const {
  ModelConfig made = stored_config();
  const std::optional<Classifier> stored = made.classifier();
  if (!classes || (stored && classes->places_in(stored->classes))) return made;
  if (!is_to_train && stored) {
    throw InputError("{} is for {} of {}, and the data for {} of {}; check the files and the model",
                     name, problem_name(stored->classes.problem), abridge(stored->classes.names, 8),
                     problem_name(classes->problem), abridge(classes->names, 8));
  }
  made.set_classifier({*classes, made.token_id("pad_token_id", -1)});
  return made;
}

ModelChoice model_to_train(const ModelOptions& options) {
  ModelChoice choice{
      .name = options.model.value_or(""),
      .folder = options.model_folder(),
      .tokenizer = options.with_token_changes(options.tokenizer_folder()),
      .lora = {.rank = options.lora_r,
               .alpha = options.lora_alpha,
               .dropout = options.lora_dropout,
               .targets = split_at_commas(options.lora_targets),
               .saved_modules = split_at_commas(options.lora_modules_to_save),
               .parameters = split_at_commas(options.lora_target_parameters),
               .rank_pattern = patterns_of(options.lora_rank_pattern, "--lora-rank-pattern"),
               .alpha_pattern = patterns_of(options.lora_alpha_pattern, "--lora-alpha-pattern"),
               .rank_stabilised = options.use_rslora,
               .dora = options.use_dora},
      .from_scratch = options.from_scratch,
      .seed = options.seed,
      .dropout = options.dropout,
      .balancing = options.router_aux_loss_coef,
      .is_to_train = true,
      .nf4 = options.nf4};
  if (options.adapter) choice.adapter = find_model(*options.adapter);
  if (choice.nf4 && !choice.adapter && !choice.lora.any())
    throw InputError(
        "--base-precision nf4 is for frozen weights; turn LoRA on, as with --lora-r 16");
  choice.has_earlier_rules =
      !choice.tokenizer.has_changes() && holds_run_of_earlier_release(options.run_dir());
  return choice;
}

}  // namespace riata
