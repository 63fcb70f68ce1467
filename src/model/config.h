#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/classifier.h"
#include "ops/kernels/activation.h"

namespace riata {

class Tokenizer;

// A model's config.json. A key that is absent or null gives the fallback, which each family takes
// from transformers; a value of the wrong kind is an InputError that names the file and the key.
class ModelConfig {
 public:
  // `dropout` overrides every rate, and `balancing` the weight of the balancing loss.
  explicit ModelConfig(fs::path path, std::optional<double> dropout = {},
                       std::optional<double> balancing = {});
  // One that no file holds.
  static ModelConfig of(const Json& json);

  // An object inside the config, such as rope_scaling; empty if there is none.
  [[nodiscard]] ModelConfig section(const std::string& key) const;
  // That of the text model, if this one is multimodal.
  [[nodiscard]] ModelConfig text_model() const;
  // With these values for the keys that it lacks. The argument is a JSON object.
  [[nodiscard]] ModelConfig with_defaults(std::string_view defaults) const;
  [[nodiscard]] bool has(const std::string& key) const { return find(key) != nullptr; }
  [[nodiscard]] bool is_null(const std::string& key) const;
  [[nodiscard]] bool is_text(const std::string& key, const std::string& text) const;

  [[nodiscard]] int64_t size(const std::string& key, int64_t fallback) const;
  // It may be 0.
  [[nodiscard]] int64_t count(const std::string& key, int64_t fallback) const;
  [[nodiscard]] int64_t layers(const std::string& key, int64_t fallback) const;
  // -1 if it is null.
  [[nodiscard]] int64_t token_id(const std::string& key, int64_t fallback) const;
  [[nodiscard]] double real(const std::string& key, double fallback) const;
  [[nodiscard]] double dropout(const std::string& key, double fallback) const;
  // 0 if that loss is off.
  [[nodiscard]] double balancing() const;
  [[nodiscard]] bool flag(const std::string& key, bool fallback) const;
  [[nodiscard]] std::string text(const std::string& key, const std::string& fallback) const;
  // Lists, which must be there, with at least `count` items.
  [[nodiscard]] std::vector<double> reals(const std::string& key, int64_t count) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& key, int64_t count) const;
  [[nodiscard]] kernels::Activation activation(const std::string& key,
                                               const std::string& fallback) const;

  // Refuses a key that is true or not empty: it would change the result, and isn't implemented.
  void refuse_if_set(const std::string& key) const;
  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const;

  // Those that mean something to other families, and that nothing has asked this config for.
  [[nodiscard]] std::vector<std::string> unread_keys() const;

  // Whether the output layer is the embedding matrix. transformers 5 writes that it is, even for a
  // model whose stored weights have a head of their own, so the loader may have to say otherwise.
  [[nodiscard]] bool ties_head(bool fallback) const {
    return !stores_own_head_ && flag("tie_word_embeddings", fallback);
  }
  void untie_head() { stores_own_head_ = true; }
  // Whether the weights have tensors for each expert, or stacks of all. Only the loader can tell.
  [[nodiscard]] bool stores_each_expert() const { return stores_each_expert_; }
  void unstack_experts() { stores_each_expert_ = true; }

  // Nothing for a language model. The setter leaves `dump` as it is.
  [[nodiscard]] const std::optional<Classifier>& classifier() const { return classifier_; }
  void set_classifier(Classifier classifier) { classifier_ = std::move(classifier); }

  // Takes on the vocabulary size and special ids of a tokenizer that isn't the model's own.
  void adopt(const Tokenizer& tokenizer);
  void resize_vocabulary(int64_t size);

  [[nodiscard]] std::string dump() const;

 private:
  ModelConfig() = default;
  [[nodiscard]] const Json* find(const std::string& key) const;

  // The object that holds the text model's keys.
  [[nodiscard]] Json& text_keys() const;

  fs::path path_;
  std::shared_ptr<Json> json_;
  std::shared_ptr<std::set<std::string>> asked_ = std::make_shared<std::set<std::string>>();
  std::optional<double> dropout_, balancing_;
  std::optional<Classifier> classifier_;
  bool stores_own_head_ = false;
  bool stores_each_expert_ = false;
};

// Sets the special token ids in a config or a generation config.
void set_special_ids(Json& config, const Tokenizer& tokenizer);

}  // namespace riata
