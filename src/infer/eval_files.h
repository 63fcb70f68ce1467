// What an evaluation keeps in the run folder: its finished batches, and at the end its scores.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "infer/find_model.h"
#include "infer/generation_settings.h"
#include "infer/predictor.h"
#include "options/provenance.h"
#include "report/score_files.h"
#include "text/tokenizer.h"

namespace riata {

// Some held-out examples, scored.
struct ScoredBatch {
  std::vector<int64_t> examples;
  double loss_sum = 0;
  int64_t labels = 0;
  std::vector<std::vector<int32_t>> answers;  // one an example, or none
  std::vector<Outcome> outcomes;              // in place of the sums, for a criterion
};

// The last run of targets: an answer, or a chat's last one. Everything before it is the prompt.
std::span<const int32_t> last_target(const Example& example);

// A mixture may hold plain text beside its answers.
inline bool has_answer_to_find(const Dataset& dataset, int64_t example) {
  return dataset.info().sources.empty() || !dataset.reference(example).empty();
}

// For passing between ranks.
std::string pack(const std::vector<ScoredBatch>& batches);
std::vector<ScoredBatch> unpack(const std::string& text);

// All that scores depend on. `dataset` and `model` are fingerprints.
Settings score_settings(const InferOptions& options, Task task, const std::string& dataset,
                        int64_t held_out, const std::string& model);

struct ScoreVerdict {
  Verdict verdict = Verdict::kToBeMade;
  std::optional<ScoreFiles> files;  // those of this test set, of whatever model
};

// Throws if other scores of this test set are in the way.
ScoreVerdict judge_scores(const fs::path& run_dir, const Scored& wanted, bool overwrite);

// Any rank may call `keep`; the rest is for one.
class EvalFiles {
 public:
  EvalFiles(fs::path run_dir, Scored scored);

  // True, after printing them, if these scores are there. Throws if others are in the way.
  [[nodiscard]] bool is_done(bool overwrite) const;

  // Readies the folder of batches, and returns those that a killed evaluation left in it.
  [[nodiscard]] std::vector<ScoredBatch> resume(int64_t examples) const;
  void keep(const ScoredBatch& batch) const;

  // Writes and prints the scores, and the predictions if there are answers.
  void finish(const std::vector<ScoredBatch>& batches, const Dataset& dataset,
              const Tokenizer& tokenizer, const Predictor& predictor,
              const std::optional<GenerationSettings>& generation) const;

 private:
  // Moves the latest scores to a name of their own, if they are of another test set.
  void make_room() const;

  fs::path run_dir_;
  Scored scored_;
  std::string stamp_;  // a hash of the settings, in the name of each batch
};

}  // namespace riata
