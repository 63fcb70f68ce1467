#include "queue/status.h"

#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/error.h"
#include "base/json.h"
#include "cluster/folder_lock.h"
#include "options/run_record.h"
#include "report/run_files.h"
#include "store/checkpoint.h"
#include "store/export_record.h"

namespace riata {
namespace {

constexpr int64_t kTailBytes = 64 << 10;
constexpr int kStepsForSpeed = 20;
constexpr double kClockSkewSeconds = 5;
constexpr double kLongestSilenceSeconds = 600;

double time_of(const fs::path& file) {
  struct stat facts{};
  return stat(file.c_str(), &facts) == 0 ? static_cast<double>(facts.st_mtime) : 0;
}

// With or without its domain, as MPIs differ in that.
bool is_this_host(const std::string& host) {
  utsname own{};
  const std::string name = uname(&own) == 0 ? own.nodename : "";
  return !host.empty() && host.substr(0, host.find('.')) == name.substr(0, name.find('.'));
}

Words last_lines(const fs::path& path) {
  if (!fs::is_regular_file(path)) return {};
  std::ifstream file(path, std::ios::ate);
  file.seekg(std::max<int64_t>(file.tellg() - kTailBytes, 0));
  Words lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

void add_progress(RunStatus& status) {
  const Words lines = last_lines(status.folder / kMetricsName);
  double steps = 0;
  double tokens = 0;
  double seconds = 0;
  for (size_t i = lines.size(); i-- > 0 && !(status.eval_loss && steps >= kStepsForSpeed);) {
    const bool is_step = lines[i].find("\"eval_loss\"") == std::string::npos;
    if (is_step && steps >= kStepsForSpeed) continue;
    const Json line = Json::parse(lines[i], nullptr, /*allow_exceptions=*/false);
    const auto number = [&](const char* key) {
      return line.contains(key) && line[key].is_number() ? std::optional(line[key].get<double>())
                                                         : std::nullopt;
    };
    if (!status.eval_loss) status.eval_loss = number("eval_loss");
    if (!number("seconds")) continue;
    if (steps++ == 0) {
      status.step = static_cast<int64_t>(std::clamp(number("step").value_or(0), 0.0, 1e15));
      status.loss = number("loss");
    }
    tokens += number("tokens").value_or(0);
    seconds += number("seconds").value_or(0);
  }
  if (seconds <= 0) return;
  status.tokens_a_second = tokens / seconds;
  if (status.total_steps > status.step)
    status.seconds_left =
        seconds / steps * static_cast<double>(status.total_steps.value_or(0) - status.step);
}

// Returns whether the run has its model.
bool add_records(RunStatus& status) {
  for (const CheckpointFolder& saved : list_checkpoints(status.folder / "checkpoints")) {
    if (saved.has_manifest && !status.checkpoint) status.checkpoint = saved.step;
  }
  const std::optional<RunRecord> record = RunRecord::read(status.folder);
  const std::optional<ExportRecord> exported = ExportRecord::read(status.folder / "model");
  if (record) {
    status.warnings = record->losses;
    if (const auto steps = record->settings.find(kStepsSetting); steps != record->settings.end())
      status.total_steps = std::strtoll(steps->second.c_str(), nullptr, 10);
  }
  if (fs::exists(status.folder / "unfinished")) return false;
  if (!record) return fs::exists(status.folder / "model");
  return record->finished && exported && exported->run_length >= status.total_steps;
}

void add_charges(RunStatus& status, const JobLog& log) {
  for (size_t i = 0; i < log.attempts.size(); ++i) {
    const Attempt& attempt = log.attempts[i];
    const JobFacts& facts = log.jobs.at(attempt.job);
    if (!facts.rate) continue;
    // One that was killed last wrote to its log, which a requeue then goes on with.
    double end = time_of(attempt.log);
    if (i + 1 < log.attempts.size()) {
      end = std::min(end, log.attempts[i + 1].started);
    } else if (std::ranges::any_of(status.jobs, [&](const RunStatus::Job& job) {
                 return job.id == attempt.job && !job.queued.waits();
               })) {
      end = unix_time();
    }
    const double minutes = (attempt.ended.value_or(end) - attempt.started) / 60;
    // Only one of the runs that share a dataset sees its job start.
    const int payers = facts.part == "preprocess" ? 1 : facts.runs;
    status.service_units = status.service_units.value_or(0) +
                           std::max(minutes, facts.minimum_minutes) / 60 * *facts.rate / payers;
  }
}

// Riata's last error, or else Slurm's.
std::string cause_in(const Attempt& attempt) {
  const Words lines = last_lines(attempt.log);
  for (const std::string_view mark : {"riata: error: ", "error: *** ", "error: "}) {
    for (size_t i = lines.size(); i-- > 0;) {
      if (const size_t at = lines[i].find(mark); at != std::string::npos)
        return lines[i].substr(at + mark.size(), 1000);
    }
  }
  return attempt.ended ? fmt::format("job {} exited with {}", attempt.job, attempt.code)
                       : fmt::format("job {} was killed, or lost its node", attempt.job);
}

// Of a run whose jobs have all left the queue.
void explain_end(RunStatus& status, const JobLog& log, bool has_model) {
  const Attempt last = log.attempts.empty() ? Attempt() : log.attempts.back();
  // Work outside Slurm may have gone on since.
  const double worked =
      std::max(time_of(status.folder / kMetricsName), time_of(status.folder / "model"));
  const bool failed = log.has_begun && last.code != kExitRunAgain &&
                      (last.ended ? last.code != 0 && *last.ended + kClockSkewSeconds >= worked
                                  : !has_model && !log.was_cancelled);
  std::string note;
  std::getline(std::ifstream(status.folder / "unfinished"), note);
  if (failed) {
    status.state = "failed";
    status.cause = cause_in(last);
  } else if (has_model) {
    status.state = "finished";
  } else if (log.was_cancelled) {
    status.state = "cancelled";
  } else if (log.jobs.empty() && note.empty() && status.step == 0) {
    status.state = "not started";
  } else {
    status.state = "stopped";
    status.cause = note.starts_with("stopped") ? note
                   : !note.empty()             ? "training was interrupted"
                   : !log.jobs.empty() && !log.has_begun
                       ? "its jobs left the queue without starting"
                       : "it has no model yet";
  }
}

RunStatus status_of(const fs::path& folder, const JobLog& log, const std::optional<Queue>& queue) {
  RunStatus status{.folder = folder};
  const Attempt last = log.attempts.empty() ? Attempt() : log.attempts.back();
  status.log = last.log;
  // These end with the model, wherever --output has put it.
  const bool is_done = log.has_begun && last.ended && last.code == 0 &&
                       log.jobs.at(last.job).part != "preprocess" &&
                       log.jobs.at(last.job).part != "train";
  const bool has_model =
      add_records(status) || (is_done && status.total_steps && !fs::exists(folder / "unfinished"));
  add_progress(status);

  std::map<std::string, JobFacts> jobs = log.jobs;
  const LockOwner owner = LockOwner::of(folder);
  if (!owner.job.empty()) jobs.emplace(owner.job, JobFacts());
  for (const auto& [id, facts] : jobs) {
    if (!queue || !queue->contains(id)) continue;
    // A job may go on for the other runs that it serves.
    const bool has_ended = id == last.job && last.ended && !queue->at(id).waits();
    if (!has_ended && !(is_done && facts.part == "tune"))
      status.jobs.push_back({id, facts, queue->at(id)});
  }
  add_charges(status, log);
  const bool is_here = is_this_host(owner.host);
  if (owner.job.empty() && is_here && owner.process > 0 && kill(owner.process, 0) == 0)
    status.process = owner.process;
  const bool runs_elsewhere = owner.job.empty() && !owner.host.empty() && !is_here &&
                              unix_time() - time_of(folder / kMetricsName) < kLongestSilenceSeconds;

  if (status.process || runs_elsewhere ||
      !std::ranges::all_of(status.jobs, &QueuedJob::waits, &RunStatus::Job::queued)) {
    status.state = "running";
  } else if (!status.jobs.empty()) {
    status.state = "queued";
  } else if (!queue && !jobs.empty() && !has_model) {
    status.state = "unknown";
    status.cause = "squeue doesn't answer";
  } else {
    explain_end(status, log, has_model);
  }
  if (status.state == "finished") status.seconds_left.reset();
  return status;
}

}  // namespace

std::vector<RunStatus> read_statuses(const std::vector<fs::path>& runs) {
  const bool has_jobs = std::ranges::any_of(runs, [](const fs::path& run) {
    return fs::exists(run / kJobLogName) || !LockOwner::of(run).job.empty();
  });
  // The queue first, since a job notes its end before it leaves.
  const std::optional<Queue> queue = has_jobs ? read_queue() : Queue();
  std::vector<RunStatus> statuses;
  statuses.reserve(runs.size());
  for (const fs::path& run : runs) statuses.push_back(status_of(run, JobLog(run), queue));
  return statuses;
}

}  // namespace riata
