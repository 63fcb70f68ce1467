// When a run evaluates and saves, which evaluation is its best, and when it has stopped improving.
#pragma once

#include "train/options.h"

namespace riata {

class BestModel {
 public:
  // Throws InputError unless the options name one of these figures, and a time to measure it.
  BestModel(const TrainOptions& options, const std::vector<std::string>& figures,
            int64_t steps_per_epoch);

  // As a run's setting: all that decides which step it ends with.
  static std::string describe(const TrainOptions& options);

  [[nodiscard]] bool evaluates_after(int64_t step) const;
  [[nodiscard]] bool saves_after(int64_t step) const;
  // --keep-best measures every checkpoint, unless the result would then depend on the timer.
  [[nodiscard]] bool evaluates_saves() const;

  // Returns whether this step is the best so far, and so has to be saved. May end the run.
  bool note(const Figures& figures, RunState& state) const;

 private:
  const TrainOptions* options_;
  std::string metric_;
  int64_t steps_per_epoch_;
};

}  // namespace riata
