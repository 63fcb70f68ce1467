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

bool is_deepspeeds(const std::string& shape) { return shape.starts_with("warmup"); }

double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

void refuse_unused_options(const TrainOptions& options, const std::string& shape) {
  const bool is_cosine = shape == "warmupcosinelr";
  for (const auto& [name, is_used] : {std::pair("warmup_type", is_deepspeeds(shape)),
                                      {"warmup_min_lr", is_deepspeeds(shape) && !is_cosine},
                                      {"warmup_min_ratio", is_cosine},
                                      {"cos_min_ratio", is_cosine},
                                      {"total_num_steps", is_cosine || shape == "warmupdecaylr"}}) {
    if (options.given(name) && !is_used) {
      throw InputError("--lr-scheduler {} has no use for {}; leave it out", shape, flag_name(name));
    }
  }
}

}  // namespace

LearningRate::LearningRate(const TrainOptions& options, int64_t total_steps)
    : peak_(options.learning_rate),
      shape_(options.lr_scheduler),
      total_steps_(static_cast<double>(options.total_num_steps.value_or(total_steps))),
      warmup_steps_(static_cast<double>(options.warmup_steps)),
      log_warmup_(options.warmup_type == "log"),
      start_(options.warmup_min_lr + peak_ * options.warmup_min_ratio),
      cosine_floor_(options.cos_min_ratio) {
  refuse_unused_options(options, shape_);
  if (total_steps_ != static_cast<double>(total_steps)) {
    log::warning("total_num_steps ends the learning rate's fall at step {}, but the run has {}",
                 total_steps_, total_steps);
  }
  const double ratio = options.warmup_ratio;
  if (ratio == 0) return;
  if (warmup_steps_ != 0) {
    throw InputError("--warmup-steps and --warmup-ratio both set the warm-up; keep one");
  }
  warmup_steps_ = std::ceil(ratio * static_cast<double>(total_steps));
}

double LearningRate::at(int64_t step) const {
  const auto done = static_cast<double>(step - 1);
  return is_deepspeeds(shape_) ? as_in_deepspeed(done) : as_in_trainer(done);
}

double LearningRate::as_in_trainer(double done) const {
  if (done < warmup_steps_) return peak_ * done / warmup_steps_;
  const double progress = (done - warmup_steps_) / std::max(total_steps_ - warmup_steps_, 1.0);
  if (shape_ == "linear") return peak_ * (1 - progress);
  if (shape_ == "cosine") return peak_ * half_cosine(progress);
  return peak_;
}

double LearningRate::as_in_deepspeed(double done) const {
  const bool is_cosine = shape_ == "warmupcosinelr";
  if (done == 0) return is_cosine ? 0 : start_;
  // Its schedulers count from -1, so they are a step behind Trainer's.
  const double count = done - 1;
  const double warmup = std::max(warmup_steps_, 2.0);
  const auto risen = [&](double share) { return start_ + (peak_ - start_) * share; };
  if (count < warmup) {
    return risen(log_warmup_ ? std::log(count + 1) / std::log(warmup) : count / warmup);
  }
  const double fall = std::max(total_steps_ - warmup, 1.0);
  if (shape_ == "warmupdecaylr") return risen(std::max((total_steps_ - count) / fall, 0.0));
  if (!is_cosine) return peak_;
  const double progress = std::min((count - warmup + 1) / fall, 1.0);
  return peak_ * (cosine_floor_ + (1 - cosine_floor_) * half_cosine(progress));
}

void record_clean_step(LossScale& scale, bool dynamic) {
  auto& [value, clean_steps, hopeless_skips] = scale;
  hopeless_skips = 0;
  if (!dynamic || ++clean_steps < kCleanStepsBeforeGrowth) return;
  clean_steps = 0;
  value *= 2;
}

void record_skip(LossScale& scale, int64_t step) {
  auto& [value, clean_steps, hopeless_skips] = scale;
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
