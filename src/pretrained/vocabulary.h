// Fits a model to its tokenizer, and to the special tokens that its data uses.
#pragma once

#include <set>

#include "data/dataset.h"
#include "model/config.h"
#include "store/model_folder.h"
#include "text/tokenizer.h"

namespace riata {

class Vocabulary {
 public:
  enum class Relation : uint8_t {
    kOwn,       // the model's own files
    kExtended,  // every ordinary token keeps its id
    kOther,
  };

  // `dataset` may be null. `any_change_is_other` keeps the rule of earlier releases.
  Vocabulary(const TokenizerChoice& choice, const fs::path& model, const Dataset* dataset,
             bool any_change_is_other);

  [[nodiscard]] Relation relation() const { return relation_; }
  // There is none for kOwn without a dataset.
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_.value(); }
  // For kExtended: those that the model's own tokenizer lacks.
  [[nodiscard]] const std::set<int64_t>& new_tokens() const { return new_tokens_; }

  void put_files_in(SideFiles& side_files) const { files_.value().replace_in(side_files); }
  // Gives it the tokenizer's special ids, and makes it stop where an answer ends.
  void update_generation_config(SideFiles& side_files) const;

  // The special tokens that the data feeds in, or has predicted, and that the model never learnt:
  // their rows of `table` are next to zero, or next to that of another special token.
  [[nodiscard]] std::set<int64_t> untrained_in(const StoredTensor& table, bool is_input,
                                               bool is_output) const;
  // The first few, for messages.
  [[nodiscard]] std::string spell(const std::set<int64_t>& tokens) const;

 private:
  void compare_with(const Tokenizer& own);
  void sample(const Dataset& dataset);
  [[nodiscard]] std::optional<int32_t> end_of_turn() const;

  Relation relation_ = Relation::kOwn;
  std::optional<TokenizerFiles> files_;
  std::optional<Tokenizer> tokenizer_;
  SpecialIds own_ids_;
  std::set<int64_t> new_tokens_;
  std::set<int64_t> read_, predicted_;  // the special tokens in a sample of the data
};

}  // namespace riata
