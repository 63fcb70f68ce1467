// LoRA in a checkpoint: tells PEFT's tensors from the model's, and describes the adapter.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "store/gather/merge.h"

namespace riata {

// Names start at the base model, without PEFT's "base_model.model." and the adapter's name.
struct LoraCheckpoint {
  struct Target {
    std::optional<StoredTensor> a;
    std::optional<StoredTensor> b;
    bool is_embedding = false;
  };
  struct Weight {
    StoredTensor tensor;   // Under its name in a model without LoRA.
    std::string key;       // Its name in an adapter.
    bool trained = false;  // One of PEFT's modules_to_save.
  };

  std::map<std::string, Target> targets;  // By module.
  std::vector<StoredTensor> extras;       // DoRA's magnitudes, and LoRA's own biases.
  std::vector<Weight> weights;
  std::map<std::string, StoredTensor> trained_rows;  // By their table's module.

  // False if only the adapter was saved.
  [[nodiscard]] bool holds_base_model() const;
};

// Nothing if no tensor is LoRA's.
std::optional<LoraCheckpoint> find_lora(const std::vector<StoredTensor>& tensors);

// Completes adapter_config.json, which may be empty, from the tensors, and checks that they agree.
// `modules` are the model's, as far as they are known. Alpha is never guessed.
void complete_adapter_config(Json& config, const LoraCheckpoint& lora, std::optional<double> alpha,
                             const Json& model_config, const std::vector<std::string>& modules);

// What adapter_model.safetensors holds.
std::vector<StoredTensor> adapter_tensors(const LoraCheckpoint& lora, const Json& config);

// The update of `module`, whose weight is `weight`. Throws if it isn't a plain sum.
LoraUpdate lora_update(const LoraCheckpoint& lora, const std::string& module,
                       const StoredTensor& weight, const Json& config, const Json& model_config);

// The same for a module that wraps experts: the update of each tensor that it changes, by the name
// that `find` was asked for. That returns null if the model has no such tensor.
std::map<std::string, LoraUpdate> expert_updates(
    const LoraCheckpoint& lora, const std::string& module,
    const std::function<const StoredTensor*(const std::string&)>& find, const Json& config,
    const Json& model_config);

}  // namespace riata
