#pragma once

#include <map>
#include <optional>
#include <string>

#include "model/model.h"
#include "options/options.h"
#include "store/checkpoint.h"
#include "store/reader.h"

namespace riata {

// The model that a run starts from: its units, and its stored or random first weights.
class SourceModel {
 public:
  // Reads the config and the weights' headers, and checks that they agree.
  explicit SourceModel(const Options& options);

  [[nodiscard]] Model& model() { return model_; }
  [[nodiscard]] int64_t parameters() const { return parameters_; }

  // The name that the source gives a part, which checkpoints and the export keep.
  [[nodiscard]] const std::string& stored_name(const Part& part) const { return names_.at(&part); }
  void read(const Part& part, int64_t first, int64_t count, float* out);

  // Changes with the config or the weights, but not with their place. Reads part of each tensor.
  [[nodiscard]] Settings fingerprint() const;
  // What gathering needs in order to write a folder like the source.
  [[nodiscard]] CheckpointInfo export_info() const;
  [[nodiscard]] const SideFiles& side_files() const { return side_files_; }

 private:
  void adopt_tokenizer(const fs::path& tokenizer_folder);
  void match_stored_tensors(const Part& part);

  std::string name_;
  fs::path folder_;
  uint64_t seed_;
  ModelConfig config_;
  SideFiles side_files_;
  bool has_new_tokenizer_ = false;
  Model model_;
  int64_t parameters_ = 0;
  std::optional<Catalog> stored_;  // absent from scratch
  std::map<const Part*, std::string> names_;
  std::map<std::string, std::string> aliases_;
  PieceReader reader_;
};

}  // namespace riata
