// This user's jobs in Slurm's queue.
#pragma once

#include <map>
#include <optional>

#include "base/process.h"

namespace riata {

struct QueuedJob {
  std::string state;  // Slurm's word, such as PENDING
  std::string reason;
  std::string partition;
  std::string time_left;
  std::string name;

  [[nodiscard]] bool waits() const { return state == "PENDING" || state.starts_with("REQUEUE"); }
};

using Queue = std::map<std::string, QueuedJob>;  // by id

// One call to squeue. Nothing if that doesn't answer.
std::optional<Queue> read_queue();
// The same, but throws.
Queue require_queue();

// Later jobs must go first, since the end of an earlier one would start them. Only the queue
// tells the outcome, as scancel also fails for a job that its flags pass over.
void cancel_jobs(Words ids, const Words& flags = {});

}  // namespace riata
