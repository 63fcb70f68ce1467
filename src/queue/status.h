// How a run stands, from its folder and from the queue.
#pragma once

#include "queue/job_log.h"
#include "queue/scheduler.h"

namespace riata {

struct RunStatus {
  struct Job {
    std::string id;
    JobFacts facts;
    QueuedJob queued;
  };

  fs::path folder;
  // One of: not started, queued, running, stopped, cancelled, failed, finished, unknown.
  std::string state;
  std::string cause;  // of a stop or a failure
  fs::path log;       // of the latest job that has started
  std::vector<Job> jobs;
  std::optional<int> process;  // on this host, outside Slurm

  int64_t step = 0;
  std::optional<int64_t> total_steps, checkpoint;
  std::optional<double> loss, eval_loss, tokens_a_second, seconds_left, service_units;
  std::vector<std::string> warnings;
};

// Asks Slurm once, or not at all if none of the runs has had a job. The time doesn't grow with a
// run's length.
std::vector<RunStatus> read_statuses(const std::vector<fs::path>& runs);

std::string as_text(const std::vector<RunStatus>& runs);
std::string as_json(const std::vector<RunStatus>& runs);

// Removes the waiting jobs of these runs, and asks the running ones to save and stop.
void cancel_runs(const std::vector<fs::path>& runs);

}  // namespace riata
