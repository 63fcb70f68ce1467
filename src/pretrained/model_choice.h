#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "model/config.h"
#include "options/options.h"
#include "store/lora_config.h"

namespace riata {

struct ModelOptions : Options {
  std::optional<std::string> model = if_given("model");
  std::optional<std::string> tokenizer = if_given("tokenizer");
  std::optional<std::string> chat_template = if_given("chat_template");
  std::optional<std::string> adapter = if_given("adapter");
  bool from_scratch = flag("from_scratch");
  uint64_t seed = integer("seed");
  std::optional<double> dropout = if_given<double>("dropout");
  std::optional<double> router_aux_loss_coef = if_given<double>("router_aux_loss_coef");
  std::optional<int64_t> lora_r = if_given<int64_t>("lora_r");
  std::optional<double> lora_alpha = if_given<double>("lora_alpha");
  std::optional<double> lora_dropout = if_given<double>("lora_dropout");
  std::vector<std::string> lora_targets = list("lora_targets");
  std::vector<std::string> lora_target_parameters = list("lora_target_parameters");
  std::vector<std::string> lora_modules_to_save = list("lora_modules_to_save");
  std::vector<std::string> lora_rank_pattern = list("lora_rank_pattern");
  std::vector<std::string> lora_alpha_pattern = list("lora_alpha_pattern");
  std::optional<bool> use_rslora = if_given<bool>("use_rslora");
  std::optional<bool> use_dora = if_given<bool>("use_dora");
  bool nf4 = text("base_precision") == "nf4";
};

// What the user set of LoRA. The rest comes from an adapter, or else from PEFT's defaults.
struct LoraChoice {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::vector<std::string> targets;
  std::vector<std::string> saved_modules;
  std::vector<std::string> parameters;
  LoraPatterns rank_pattern, alpha_pattern;
  std::optional<bool> rank_stabilised, dora;

  [[nodiscard]] bool any() const {
    return rank || alpha || dropout || !targets.empty() || !saved_modules.empty() ||
           !parameters.empty() || !rank_pattern.empty() || !alpha_pattern.empty() ||
           rank_stabilised.value_or(false) || dora.value_or(false);
  }
};

// Which model to load, and how.
struct ModelChoice {
  std::string name;  // as the user gave it
  fs::path folder;
  TokenizerChoice tokenizer;
  std::optional<fs::path> adapter;
  LoraChoice lora;
  bool from_scratch = false;
  uint64_t seed = 0;
  std::optional<double> dropout;
  std::optional<double> balancing;
  bool is_to_train = false;
  // A run that an earlier release began keeps that one's shapes: any change to the tokenizer fits
  // the tables to it exactly, and LoRA trains none of their rows.
  bool has_earlier_rules = false;

  bool nf4 = false;
  std::optional<Classes> classes;  // of the data, if that is for a classifier

  // Takes on what the data asks of a model.
  void suit(Task task, const Classes& of_data);
  // With the classifier that the adapter or the data calls for, if any.
  [[nodiscard]] ModelConfig config() const;
  // The same before the data has a say.
  [[nodiscard]] ModelConfig stored_config() const;
};

ModelChoice model_to_train(const ModelOptions& options);

}  // namespace riata
