// Ending a run before its last step, because of a signal or the job's time limit.
#pragma once

#include <optional>
#include <string>

#include "base/clock.h"
#include "checkpoint/saver.h"
#include "cluster/job_end.h"
#include "cluster/world.h"
#include "train/options.h"

namespace riata {

class EarlyStop {
 public:
  EarlyStop(const TrainOptions& options, const World& world);

  // Collective, between steps: why the run must stop now, if it must. `step_seconds` is how long it
  // may take to come here again. Without a saver, there is nothing to save.
  [[nodiscard]] std::optional<std::string> reason(double step_seconds, const Saver* saver) const;

  // These are collective. Launchers may turn an exit code into another, even into 0, so the job
  // scripts read the outcome from the file `unfinished` in the run folder.
  void note_start() const;
  void note_finish() const;
  [[nodiscard]] bool is_noted() const { return fs::exists(note_); }
  // Once the checkpoint is in the run folder. Throws StoppedEarly.
  [[noreturn]] void leave(int64_t step, const std::string& reason) const;

 private:
  const World* world_;
  fs::path note_;
  std::optional<double> margin_;
  std::optional<JobEnd> job_end_;  // on rank 0
  Clock::time_point start_ = Clock::now();
};

}  // namespace riata
