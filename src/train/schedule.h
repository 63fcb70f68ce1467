// The learning rate and the loss scale, step by step.
#pragma once

#include <cstdint>
#include <string>

#include "options/options.h"

namespace riata {

// Trainer's schedules and DeepSpeed's. The rate depends on the step alone, never on the ranks.
class LearningRate {
 public:
  LearningRate(const Options& options, int64_t total_steps);

  // Steps count from 1. In both libraries, the first step of a warm-up has its lowest rate.
  [[nodiscard]] double at(int64_t step) const;

 private:
  [[nodiscard]] double as_in_trainer(double done) const;
  [[nodiscard]] double as_in_deepspeed(double done) const;

  double peak_;
  std::string shape_;
  double total_steps_;
  double warmup_steps_;
  // DeepSpeed's only.
  bool log_warmup_;
  double start_;
  double cosine_floor_;  // as a share of the peak
};

// fp16's dynamic loss scale, which follows torch.amp.GradScaler. In other types it stays at 1.
struct LossScale {
  double value = 1;
  int64_t clean_steps = 0;     // since the scale last changed
  int64_t hopeless_skips = 0;  // in a row, with no smaller scale left to try

  void record_clean_step(bool dynamic);
  // Throws after a run of skips that a smaller scale can't mend.
  void record_skip(int64_t step);
};

}  // namespace riata
