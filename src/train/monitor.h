#pragma once

#include <c10/core/Device.h>

#include <string_view>
#include <vector>

#include "base/clock.h"
#include "checkpoint/run_state.h"
#include "cluster/timeline.h"
#include "cluster/world.h"
#include "report/stragglers.h"
#include "train/options.h"

namespace riata {

// Follows where each rank's time goes: it keeps launches.json, warns of stragglers, and writes
// timeline.json if asked. Every call is collective.
class Monitor {
 public:
  // Forgets the earlier launches unless the run has `resumed`.
  Monitor(const TrainOptions& options, const World& world, at::Device device, const RunState& state,
          bool resumed);

  // `tokens` are those that this rank trained on.
  void note_step(int64_t tokens);
  void note_end(std::string_view outcome);

 private:
  void collect_times();
  void write();
  void write_trace();

  const World* world_;
  fs::path run_dir_;
  int64_t traced_steps_;  // 0 if there is no trace to write
  int64_t steps_ = 0;     // of this launch
  int64_t tokens_ = 0;
  std::vector<Launch> launches_;        // this one last; only rank 0 knows the others
  std::vector<Stragglers> stragglers_;  // for each pipeline stage
  Clock::time_point last_write_;
  Timeline timeline_;
};

}  // namespace riata
