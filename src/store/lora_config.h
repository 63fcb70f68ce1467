// Every key of PEFT's LoraConfig, and what training, scoring and merging make of it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace riata {

// What an adapter's tensors have before a module's name, and trained rows after their table's.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
inline constexpr std::string_view kTrainedRowsSuffix = ".token_adapter.trainable_tokens_delta";

inline constexpr std::string_view kMagnitudeSuffix = ".lora_magnitude_vector";

// rank_pattern or alpha_pattern, in the order that PEFT saves them.
using LoraPatterns = std::map<std::string, double>;
// Each throws InputError for a broken one. `where` names it.
LoraPatterns read_patterns(const Json& patterns, const std::string& where);
// That of the first regular expression that matches the end of the module's name, from a dot on.
std::optional<double> pattern_value(const LoraPatterns& patterns, const std::string& module);

enum class LoraUse : uint8_t {
  kLoad,                // to train or to score
  kMergeIntoBase,       // a model folder
  kMergeIntoOwnWeights  // those of the adapter's own checkpoint
};

// Throws an InputError that names the first key that would give another result than PEFT's.
void check_lora_config(const Json& config, LoraUse use, const std::string& file);

// Whether an entry of target_modules or target_parameters picks that name.
inline bool is_named_by(const std::string& name, const std::string& target) {
  return name == target || name.ends_with("." + target);
}

// Whether LoRA's tensors of this module belong to a stack of experts.
inline bool wraps_experts(std::string_view module) {
  return module.ends_with(".experts") || module.ends_with(".experts.base_layer");
}

// Before 0.19, PEFT laid A along a stack's rows, also where those are its outputs.
bool has_earlier_expert_layout(const Json& config);

// The tokens of a table's trained rows, which have that shape. Throws InputError unless the config
// lists as many.
std::vector<int64_t> trained_tokens(const Json& config, const std::string& table,
                                    const std::vector<int64_t>& shape);

}  // namespace riata
