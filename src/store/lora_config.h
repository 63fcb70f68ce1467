// Every key of PEFT's LoraConfig, and what training, scoring and merging make of it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace riata {

// What an adapter's tensors have before a module's name, and trained rows after their table's.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
inline constexpr std::string_view kTrainedRowsSuffix = ".token_adapter.trainable_tokens_delta";

enum class LoraUse : uint8_t {
  kLoad,                // to train or to score
  kMergeIntoBase,       // a model folder
  kMergeIntoOwnWeights  // those of the adapter's own checkpoint
};

// Throws an InputError that names the first key that would give another result than PEFT's.
void check_lora_config(const Json& config, LoraUse use, const std::string& file);

// The tokens of a table's trained rows, which have that shape. Throws InputError unless the config
// lists as many.
std::vector<int64_t> trained_tokens(const Json& config, const std::string& table,
                                    const std::vector<int64_t>& shape);

}  // namespace riata
