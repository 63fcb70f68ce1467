#include "train/loop.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "cluster/progress.h"
#include "ops/device.h"
#include "train/layout_choice.h"
#include "train/monitor.h"

namespace riata {
namespace {

// By then an update has been made, and the allocator has settled.
constexpr int64_t kStepsBeforeComparingMemory = 3;

int64_t tokens_in(const Batch& batch) {
  return batch.tokens.rows.rows() + batch.source.rows.rows();
}

// Calls `action` inside a Span.
template <typename Action>
auto spend(Work work, std::string_view name, const Action& action) {
  const Span span(work, name);
  return action();
}

}  // namespace

Loop::Loop(const TrainOptions& options, const World& world, const Dataset& dataset,
           const Estimate& estimate, Scorer& scorer, Engine& engine, Checkpoints& checkpoints,
           RunState state)
    : options_(options),
      world_(world),
      dataset_(dataset),
      estimate_(estimate),
      engine_(engine),
      checkpoints_(checkpoints),
      state_(std::move(state)),
      scorer_(scorer),
      best_model_(options, scorer.figure_names(), scorer.steps_per_epoch()),
      learning_rate_(options, state_.total_steps),
      peak_flops_(static_cast<double>(
          world.sum(std::llround(peak_flops(estimate.layout.device, estimate.layout.precision))))) {
}

void Loop::run(const EarlyStop& early_stop, bool resumed) {
  early_stop.note_start();
  world_.on_root([&] {
    metrics_.emplace(options_.run_dir(), resumed ? std::optional(state_.step) : std::nullopt,
                     state_.total_steps, options_.logging_steps);
  });
  Monitor monitor(options_, world_, estimate_.layout.device, state_, resumed);
  const auto save_last = [&](std::string_view outcome) {
    spend(Work::kSaving, "the last save", [&] { checkpoints_.save_last(state_); });
    monitor.note_end(outcome);
  };
  if (!resumed) evaluate();
  const int64_t compared_step =
      std::min(state_.step + kStepsBeforeComparingMemory, state_.total_steps);
  while (!state_.finished()) {
    const Activity activity(fmt::format("step {}", state_.step + 1));
    monitor.note_step(step());
    if (state_.step == compared_step) compare_peak_with_estimate(estimate_, most_tokens_, world_);
    const bool save_is_due =
        evaluate_if_due(best_model_.saves_after(state_.step) || save_timer_rang());
    if (state_.finished()) break;
    Saver& saver = checkpoints_.saver();
    if (const auto reason = early_stop.reason(longest_step_ + longest_evaluation_, &saver)) {
      save_last("stopped, since " + *reason);
      early_stop.leave(state_.step, *reason);
    }
    saver.poll();
    if (save_is_due) {
      spend(Work::kSaving, "a save", [&] { checkpoints_.save(state_); });
      last_save_ = Clock::now();
    }
  }
  if (state_.step > 0 && state_.updates == 0) {
    throw Error("every step was skipped, so nothing was learnt; see the warnings above");
  }
  const Activity activity("the end of the run");
  save_last(Launch::kFinished);
  early_stop.note_finish();
}

int64_t Loop::step() {
  const auto start = Clock::now();
  const int64_t number = ++state_.step;
  const Span span(Work::kOther, fmt::format("step {}", number));
  const double scale = state_.loss_scale.value;
  auto [share, totals, figures] = scorer_.compute_gradients(number, scale);
  const double loss = figures.extract("loss").mapped();

  const double balancing = engine_.model().balancing;
  StepRecord record{
      .step = number,
      .epoch = static_cast<double>(number) / static_cast<double>(scorer_.steps_per_epoch()),
      .loss = loss + (balancing > 0 ? balancing * totals.balancing_loss : 0),
      .grad_norm = totals.grad_norm / scale,
      .learning_rate = learning_rate_.at(number),
      .tokens = share.total_tokens,
      .imbalance = totals.imbalance,
      .figures = figures};
  if (balancing > 0) record.aux_loss = totals.balancing_loss;
  const bool dynamic_scale = estimate_.layout.precision == at::kHalf;
  if (dynamic_scale) record.loss_scale = scale;
  // The totals are the same on every rank, so all skip together.
  record.skipped = !std::isfinite(record.loss) || !std::isfinite(record.grad_norm);
  if (!record.skipped) update(record, scale);
  record.peak_memory_bytes = world_.max(peak_memory(estimate_.layout.device));
  record.seconds = seconds_since(start);
  record.mfu = totals.flops / record.seconds / peak_flops_;
  longest_step_ = std::max(longest_step_, record.seconds);
  if (metrics_) metrics_->record_step(record);
  if (record.skipped) {
    record_skip(state_.loss_scale, number);
  } else {
    record_clean_step(state_.loss_scale, dynamic_scale);
  }
  int64_t own_tokens = 0;
  for (const Batch& batch : share.micro_batches) {
    const int64_t tokens = tokens_in(batch) / estimate_.layout.context_parallel;
    own_tokens += tokens;
    most_tokens_ = std::max(most_tokens_, tokens);
  }
  return own_tokens;
}

void Loop::update(const StepRecord& record, double loss_scale) {
  // As torch.nn.utils.clip_grad_norm_ has it.
  const double limit = options_.max_grad_norm;
  const double clip = limit > 0 ? std::min(1.0, limit / (record.grad_norm + 1e-6)) : 1.0;
  spend(Work::kSaving, "a save's copy", [&] { checkpoints_.saver().release_state(); });
  const Span span(Work::kUpdate, "update");
  engine_.update({.learning_rate = record.learning_rate,
                  .beta1 = options_.adam_beta1,
                  .beta2 = options_.adam_beta2,
                  .epsilon = options_.adam_epsilon,
                  .weight_decay = options_.weight_decay,
                  .number = ++state_.updates,
                  .grad_scale = clip / loss_scale});
}

// Returns whether a save is due after all, since the best so far is always saved.
bool Loop::evaluate_if_due(bool save_is_due) {
  if (!state_.finished() && !best_model_.evaluates_after(state_.step) &&
      !(best_model_.evaluates_saves() && save_is_due)) {
    return save_is_due;
  }
  return best_model_.note(evaluate(), state_) || save_is_due;
}

Figures Loop::evaluate() {
  const auto start = Clock::now();
  const Activity activity(fmt::format("the evaluation after step {}", state_.step));
  const Span span(Work::kEvaluation, "evaluation");
  Figures figures = scorer_.evaluate();
  longest_evaluation_ = std::max(longest_evaluation_, seconds_since(start));
  if (metrics_ && !figures.empty())
    metrics_->record_eval(state_.step, figures, !is_judged_task(dataset_.info().task));
  return figures;
}

bool Loop::save_timer_rang() const {
  const double minutes = options_.save_minutes;
  return minutes > 0 && world_.any(seconds_since(last_save_) >= 60 * minutes);
}

}  // namespace riata
