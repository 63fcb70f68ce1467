#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"
#include "ops/kernels/activation.h"

namespace riata {

class Tokenizer;

// A model's config.json. A key that is absent or null gives the fallback, which each family takes
// from transformers; a value of the wrong kind is an InputError that names the file and the key.
class ModelConfig {
 public:
  // `dropout` overrides every rate.
  ModelConfig(const fs::path& folder, std::optional<double> dropout);

  [[nodiscard]] int64_t size(const std::string& key, int64_t fallback) const;
  [[nodiscard]] int64_t layers(const std::string& key, int64_t fallback) const;
  [[nodiscard]] double real(const std::string& key, double fallback) const;
  [[nodiscard]] double dropout(const std::string& key, double fallback) const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback) const;
  [[nodiscard]] kernels::Activation activation(const std::string& key,
                                               const std::string& fallback) const;

  // Refuses a key that is true or not empty: it would change the result, and isn't implemented.
  void refuse_if_set(const std::string& key) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;

  // Takes on the vocabulary size and special ids of a tokenizer that isn't the model's own.
  void adopt(const Tokenizer& tokenizer);

  [[nodiscard]] std::string dump() const;

 private:
  [[nodiscard]] const Json* find(const std::string& key) const;

  fs::path path_;
  std::shared_ptr<Json> json_;
  std::optional<double> dropout_;
};

// Sets the special token ids in a config or a generation config.
void set_special_ids(Json& config, const Tokenizer& tokenizer);

}  // namespace riata
