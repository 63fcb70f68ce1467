#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/model.h"
#include "pretrained/adapter.h"
#include "store/checkpoint.h"
#include "store/reader.h"

namespace riata {

// New values for a stretch of a part. Each follows from the seed, the name and the element, so any
// rank can make any slice.
void initialize(const Part& part, uint64_t seed, int64_t first, int64_t count, float* out);

// The model that a run starts from: its units, and its stored or random first weights.
class SourceModel {
 public:
  // Reads the config and the weights' headers, and checks that they agree.
  explicit SourceModel(ModelChoice choice);
  SourceModel(const SourceModel&) = delete;
  SourceModel& operator=(const SourceModel&) = delete;

  [[nodiscard]] Model& model() { return model_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const fs::path& tokenizer_folder() const { return choice_.tokenizer_folder; }

  // The name that the source gives a part, which checkpoints and the export keep.
  [[nodiscard]] const std::string& stored_name(const Part& part) const;
  void read(const Part& part, int64_t first, int64_t count, float* out);

  // Changes with the config or the weights, but not with their place. Reads part of each tensor.
  [[nodiscard]] Settings fingerprint() const;
  // What gathering needs in order to write a folder like the source.
  [[nodiscard]] CheckpointInfo export_info() const;
  [[nodiscard]] const SideFiles& side_files() const { return side_files_; }

 private:
  void adopt_tokenizer();
  void warn_of_losses() const;
  // Returns false if tensors that the model ties turn out to differ.
  bool build();
  bool match(const Part& part, const Catalog& catalog, const fs::path& folder);
  bool look_alike(const StoredTensor& a, const StoredTensor& b);

  ModelChoice choice_;
  ModelConfig config_;
  SideFiles side_files_;
  bool has_new_tokenizer_ = false;
  std::optional<Adapter> adapter_;
  std::optional<Catalog> stored_;  // absent from scratch
  Model model_;
  std::map<const Part*, const StoredTensor*> tensors_;  // lacks the parts that start at random
  std::map<std::string, std::string> aliases_;
  PieceReader reader_;
};

}  // namespace riata
