#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "options/options.h"

namespace riata {

// What the user set of LoRA. The rest comes from an adapter, or else from PEFT's defaults.
struct LoraChoice {
  std::optional<int64_t> rank;
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::vector<std::string> targets;

  [[nodiscard]] bool any() const { return rank || alpha || dropout || !targets.empty(); }
};

// Which model to load, and how.
struct ModelChoice {
  std::string name;  // as the user gave it
  fs::path folder;
  fs::path tokenizer_folder;
  std::optional<fs::path> adapter;
  LoraChoice lora;
  bool from_scratch = false;
  uint64_t seed = 0;
  std::optional<double> dropout;
};

ModelChoice model_to_train(const Options& options);

}  // namespace riata
