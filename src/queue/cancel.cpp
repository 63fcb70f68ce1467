#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/log.h"
#include "queue/status.h"

namespace riata {
namespace {

// A job that also serves a run that goes on must stay.
Words jobs_to_cancel(const std::vector<RunStatus>& runs) {
  std::map<std::string, int> named;
  for (const RunStatus& run : runs) {
    if (run.state == "unknown") throw Error("squeue doesn't answer; try again on a login node");
    for (const auto& [id, facts] : JobLog(run.folder).jobs) ++named[id];
  }
  Words ids;
  for (const RunStatus& run : runs) {
    for (const RunStatus::Job& job : run.jobs) {
      if (job.facts.runs <= std::max(named[job.id], 1)) {
        if (std::ranges::count(ids, job.id) == 0) ids.push_back(job.id);
      } else if (job.facts.part != "preprocess") {
        throw InputError("{} is one of {} runs in job {}; name them all, or their sweep's folder",
                         run.folder.string(), job.facts.runs, job.id);
      }
    }
  }
  return ids;
}

}  // namespace

void cancel_runs(const std::vector<fs::path>& runs) {
  const std::vector<RunStatus> statuses = read_statuses(runs);
  const Words ids = jobs_to_cancel(statuses);
  // Slurm chooses by state, since a job may have started meanwhile.
  cancel_jobs(ids, {"--state=PENDING"});
  cancel_jobs(ids, {"--state=RUNNING", "--batch", "--signal=USR1"});
  for (const auto& [id, job] : ids.empty() ? Queue() : require_queue()) {
    if (job.waits() && std::ranges::count(ids, id) > 0)
      throw Error("job {} still waits; try again, or run: scancel {}", id, id);
  }
  for (const RunStatus& run : statuses) {
    const std::string name = run.folder.string();
    if (run.process && kill(*run.process, SIGUSR1) != 0)
      throw Error("cannot signal process {}, which works on {}", *run.process, name);
    if (run.jobs.empty() && !run.process) {
      if (run.state == "running")
        throw InputError("{} runs on another host, outside Slurm; cancel it there", name);
      log::info("{}: {}, so there is nothing to cancel", name, run.state);
      continue;
    }
    JobLog::note_cancelled(run.folder);
    log::info("{}: {}", name,
              run.state == "running" ? "saves and stops after this step" : "cancelled");
  }
}

}  // namespace riata
