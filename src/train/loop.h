#pragma once

#include <optional>

#include "checkpoint/checkpoints.h"
#include "engine/engine.h"
#include "layout/search.h"
#include "train/best_model.h"
#include "train/early_stop.h"
#include "train/metrics.h"
#include "train/schedule.h"
#include "train/scorer.h"

namespace riata {

// The steps of a run, with the evaluations and checkpoints between them.
class Loop {
 public:
  Loop(const TrainOptions& options, const World& world, const Dataset& dataset,
       const Estimate& estimate, Scorer& scorer, Engine& engine, Checkpoints& checkpoints,
       RunState state);

  void run(const EarlyStop& early_stop, bool resumed);

 private:
  // Returns the tokens that this rank trained on.
  int64_t step();
  void update(const StepRecord& record, double loss_scale);
  bool evaluate_if_due(bool save_is_due);
  Figures evaluate();
  [[nodiscard]] bool save_timer_rang() const;

  const TrainOptions& options_;
  const World& world_;
  const Dataset& dataset_;
  Estimate estimate_;
  Engine& engine_;
  Checkpoints& checkpoints_;
  RunState state_;
  Scorer& scorer_;
  BestModel best_model_;
  LearningRate learning_rate_;
  std::optional<Metrics> metrics_;
  Clock::time_point last_save_ = Clock::now();
  double peak_flops_;        // of all ranks
  int64_t most_tokens_ = 0;  // in one of this rank's micro-batches
  double longest_step_ = 0;  // in seconds
  double longest_evaluation_ = 0;
};

}  // namespace riata
