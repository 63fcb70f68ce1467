#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/model.h"
#include "pretrained/adapter.h"
#include "pretrained/first_values.h"
#include "pretrained/vocabulary.h"
#include "store/checkpoint.h"

namespace riata {

// The model that a run starts from: its units, and its stored or random first weights.
class SourceModel {
 public:
  // Reads the config and the weights' headers, and checks that they agree. `dataset` is the one to
  // be trained on, if any.
  explicit SourceModel(ModelChoice choice, const Dataset* dataset = nullptr);
  SourceModel(const SourceModel&) = delete;
  SourceModel& operator=(const SourceModel&) = delete;

  [[nodiscard]] Model& model() { return model_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const TokenizerChoice& tokenizer() const { return choice_.tokenizer; }

  // The name that the source gives a part, which checkpoints and the export keep.
  [[nodiscard]] std::string stored_name(const Part& part) const;
  void read(const Part& part, int64_t first, int64_t count, float* out) {
    values_.read_held(part, first, count, out);
  }

  // Changes with the config or the weights, but not with their place. Reads part of each tensor.
  [[nodiscard]] Settings fingerprint() const;
  // What gathering needs in order to write a folder like the source.
  [[nodiscard]] CheckpointInfo export_info() const;
  [[nodiscard]] const SideFiles& side_files() const { return side_files_; }

 private:
  void fit_config(const Vocabulary& vocabulary);
  void fit_classifier();
  void save_head();
  void train_token_rows(const Vocabulary& vocabulary);
  void warn_of_losses(const Vocabulary& vocabulary) const;
  // What a training log should say of it.
  void announce(const Vocabulary& vocabulary) const;
  [[nodiscard]] int64_t new_rows() const;
  // Returns false if tensors that the model ties turn out to differ.
  bool build();
  bool match_in_base(const Part& part);
  void match_in_adapter(const Part& part);
  void check(const StoredTensor& tensor, const Part& part, const fs::path& folder) const;
  bool look_alike(const StoredTensor& a, const StoredTensor& b);

  ModelChoice choice_;
  ModelConfig config_;
  SideFiles side_files_;
  bool has_new_classes_ = false;
  bool resizes_ = false;  // the tables of tokens, to fit the tokenizer
  std::optional<Adapter> adapter_;
  std::optional<Catalog> stored_;  // absent from scratch
  Model model_;
  FirstValues values_;
  std::set<std::string> used_;  // of the stored tensors
  std::map<std::string, std::string> aliases_;
  PieceReader reader_;
};

}  // namespace riata
