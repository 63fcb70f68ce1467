#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "options/run_record.h"

namespace riata {

struct LossScale {
  double value = 1;
  int64_t clean_steps = 0;     // since the scale last changed
  int64_t hopeless_skips = 0;  // in a row, with no smaller scale left to try
};

// All that a checkpoint holds of a run beside its tensors. Data order and dropout follow from the
// seed and the step, so there is no generator to save.
struct RunState {
  Settings settings;  // whatever decides the result
  int64_t batch_size = 0;
  int64_t total_steps = 0;
  int64_t step = 0;     // steps done
  int64_t updates = 0;  // of those, the ones that weren't skipped
  LossScale loss_scale;
  // Of the checkpoints so far, the one that does best on the held-out examples.
  struct Best {
    int64_t step = 0;
    double eval_loss = 0;
    std::string metric = "loss";
    double value = eval_loss;
  };
  std::optional<Best> best;
  bool exports_best = false;
  int64_t stalls = 0;  // evaluations in a row that haven't improved
  bool stopped_early = false;
  // The layout that saved it.
  int ranks = 0;
  int zero = 0;
  std::string precision;
  std::string device;
  int64_t micro_batch_tokens = 0;
  int expert_parallel = 1;
  int context_parallel = 1;
  int pipeline_stages = 1;

  [[nodiscard]] Settings made_from() const { return with_sizes(settings, batch_size, total_steps); }
  [[nodiscard]] bool finished() const { return ends_run_of(total_steps); }
  [[nodiscard]] bool ends_run_of(int64_t steps) const { return step == steps || stopped_early; }
  [[nodiscard]] std::string to_json() const;
  static RunState from_json(const std::string& text, const fs::path& checkpoint);
};

}  // namespace riata
