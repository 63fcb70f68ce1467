#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "base/log.h"

namespace riata {
namespace {

constexpr int64_t kCleanStepsBeforeGrowth = 2000;
constexpr int64_t kMaxHopelessSkips = 10;

}  // namespace

LearningRate::LearningRate(const Options& options, int64_t total_steps)
    : peak_(options.real("learning_rate")),
      shape_(options.text("lr_scheduler")),
      total_steps_(total_steps),
      warmup_steps_(options.integer("warmup_steps")) {
  const double ratio = options.real("warmup_ratio");
  if (ratio == 0) return;
  if (warmup_steps_ != 0) {
    throw InputError("--warmup-steps and --warmup-ratio both set the warm-up; keep one");
  }
  warmup_steps_ = static_cast<int64_t>(std::ceil(ratio * static_cast<double>(total_steps)));
}

double LearningRate::at(int64_t step) const {
  const int64_t done = step - 1;
  if (done < warmup_steps_) {
    return peak_ * static_cast<double>(done) / static_cast<double>(warmup_steps_);
  }
  const double progress = static_cast<double>(done - warmup_steps_) /
                          static_cast<double>(std::max<int64_t>(total_steps_ - warmup_steps_, 1));
  if (shape_ == "linear") return peak_ * (1 - progress);
  if (shape_ == "cosine") return peak_ * (1 + std::cos(std::numbers::pi * progress)) / 2;
  return peak_;
}

void LossScale::record_clean_step(bool dynamic) {
  hopeless_skips = 0;
  if (!dynamic || ++clean_steps < kCleanStepsBeforeGrowth) return;
  clean_steps = 0;
  value *= 2;
}

void LossScale::record_skip(int64_t step) {
  clean_steps = 0;
  if (value > 1) {
    value = std::max(value / 2, 1.0);
    log::warning("step {} is skipped: its gradients overflowed; the loss scale is now {}", step,
                 value);
    return;
  }
  log::warning("step {} is skipped: its loss or gradients are not finite", step);
  if (++hopeless_skips < kMaxHopelessSkips) return;
  throw Error(
      "stopped at step {}: {} steps in a row had a loss or gradients that are not finite. "
      "Earlier checkpoints are unharmed; lower --learning-rate, or leave fp16 for bf16",
      step, hopeless_skips);
}

}  // namespace riata
