#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/config.h"
#include "options/options.h"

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
};

// What the user set of LoRA. The rest comes from an adapter, or else from PEFT's defaults.
struct LoraChoice {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::vector<std::string> targets;
  std::vector<std::string> saved_modules;
  std::vector<std::string> parameters;

  [[nodiscard]] bool any() const {
    return rank || alpha || dropout || !targets.empty() || !saved_modules.empty() ||
           !parameters.empty();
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

  [[nodiscard]] ModelConfig config() const {
    return ModelConfig(folder / "config.json", dropout, balancing);
  }
};

ModelChoice model_to_train(const ModelOptions& options);

}  // namespace riata
