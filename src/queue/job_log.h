// jobs.tsv: the Slurm jobs of a run. riata-submit, riata-cancel and the job script each add a line
// when something happens. docs/watching.md has the columns.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace riata {

inline constexpr const char* kJobLogName = "jobs.tsv";

struct JobFacts {
  std::string part;
  int runs = 1;                // that share the job
  std::optional<double> rate;  // service units an hour, of the whole job
  double minimum_minutes = 0;  // that are charged
};

// A requeued job has several.
struct Attempt {
  std::string job;
  double started = 0;  // in Unix time
  fs::path log;
  std::optional<double> ended;  // nothing while it runs, or if it was killed
  int code = 0;
};

struct JobLog {
  // Passes over a line that it can't read.
  explicit JobLog(const fs::path& run_dir);

  static void note_submitted(const fs::path& run_dir, const std::string& job,
                             const JobFacts& facts);
  static void note_cancelled(const fs::path& run_dir);

  std::map<std::string, JobFacts> jobs;
  std::vector<Attempt> attempts;  // oldest first
  bool has_begun = false;         // any job, since the last was submitted
  bool was_cancelled = false;     // likewise
};

}  // namespace riata
