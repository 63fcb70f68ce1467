#pragma once

#include <optional>
#include <set>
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
  // The tokens whose rows of a table the stored adapter holds, in its order.
  [[nodiscard]] const std::vector<int64_t>& stored_tokens(const std::string& table) const {
    return stored_tokens_.at(table);
  }
  // The rows that its tables have at least; 0 if it says nothing of them.
  [[nodiscard]] int64_t vocabulary_needed() const { return vocabulary_needed_; }
  void train_tokens(const std::string& table, const std::set<int64_t>& tokens);
  void save_module(const std::string& module) { lora_.saved_modules.push_back(module); }
  // adapter_config.json, for `model` as built with lora().
  [[nodiscard]] std::string config(const Model& model, const std::string& base_name) const;

 private:
  void read(const fs::path& folder, const LoraChoice& asked);
  void add_stored(const StoredTensor& tensor, const Json& config, const fs::path& folder);

  Lora lora_;
  std::optional<Catalog> stored_;
  std::map<std::string, std::vector<int64_t>> stored_tokens_;
  int64_t vocabulary_needed_ = 0;
};

}  // namespace riata
