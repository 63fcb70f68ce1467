#pragma once

#include <optional>
#include <string>

#include "model/model.h"
#include "pretrained/model_choice.h"
#include "store/catalog.h"

namespace riata {

// A run's LoRA: new, or read from a PEFT folder.
class Adapter {
 public:
  // Throws InputError for an adapter that isn't plain LoRA, or that disagrees with the options.
  explicit Adapter(const ModelChoice& choice);

  [[nodiscard]] const Lora& lora() const { return lora_; }
  // Null for a new adapter.
  [[nodiscard]] const Catalog* stored() const { return stored_ ? &*stored_ : nullptr; }
  // adapter_config.json, for `model` as built with lora().
  [[nodiscard]] std::string config(const Model& model, const std::string& base_name) const;

 private:
  void read(const fs::path& folder, const LoraChoice& asked);

  Lora lora_;
  double alpha_;
  bool rank_stabilised_ = false;
  std::optional<Catalog> stored_;
};

}  // namespace riata
