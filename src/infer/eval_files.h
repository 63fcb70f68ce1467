// What an evaluation keeps in the run folder: its finished batches, and at the end its scores.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "infer/find_model.h"
#include "infer/generation_settings.h"
#include "text/tokenizer.h"

namespace riata {

// Some held-out examples, scored.
struct ScoredBatch {
  std::vector<int64_t> examples;
  double loss_sum = 0;
  int64_t labels = 0;
  std::vector<std::vector<int32_t>> answers;  // one an example, or none
};

// For passing between ranks.
std::string pack(const std::vector<ScoredBatch>& batches);
std::vector<ScoredBatch> unpack(const std::string& text);

// Any rank may call `keep`; the rest is for one.
class EvalFiles {
 public:
  // `settings` is all that the scores depend on.
  EvalFiles(fs::path run_dir, FoundModel model, Settings settings);

  // True, after printing them, if these scores are there. Throws if others are in the way.
  [[nodiscard]] bool is_done(bool overwrite) const;

  // Readies the folder of batches, and returns those that a killed evaluation left in it.
  [[nodiscard]] std::vector<ScoredBatch> resume(int64_t examples) const;
  void keep(const ScoredBatch& batch) const;

  // Writes and prints the scores, and the predictions if there are answers.
  void finish(const std::vector<ScoredBatch>& batches, const Dataset& dataset,
              const Tokenizer& tokenizer,
              const std::optional<GenerationSettings>& generation) const;

 private:
  void move_earlier_scores_away() const;

  fs::path run_dir_;
  FoundModel model_;
  Settings settings_;
  std::string stamp_;  // a hash of the settings, in the name of each batch
};

// The key in the settings that tells models apart.
inline constexpr const char* kModelSetting = "the model";

}  // namespace riata
