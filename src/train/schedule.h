// The learning rate and the loss scale, step by step.
#pragma once

#include <cstdint>
#include <string>

#include "train/options.h"

namespace riata {

// Trainer's schedules and DeepSpeed's. The rate depends on the step alone, never on the ranks.
class LearningRate {
 public:
  LearningRate(const TrainOptions& options, int64_t total_steps);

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
void record_clean_step(LossScale& scale, bool dynamic);
// Throws after a run of skips that a smaller scale can't fix.
void record_skip(LossScale& scale, int64_t step);

}  // namespace riata
