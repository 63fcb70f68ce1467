// Every key of PEFT's LoraConfig, and what training, scoring and merging make of it.
#pragma once

#include <cstdint>
#include <string>

#include "base/json.h"

namespace riata {

enum class LoraUse : uint8_t {
  kLoad,                // to train or to score
  kMergeIntoBase,       // a model folder
  kMergeIntoOwnWeights  // those of the adapter's own checkpoint
};

// Throws an InputError that names the first key that would give another result than PEFT's.
void check_lora_config(const Json& config, LoraUse use, const std::string& file);

}  // namespace riata
