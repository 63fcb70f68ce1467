#include "queue/job_log.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <fstream>
#include <ranges>

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"

namespace riata {
namespace {

enum Column : uint8_t { kTime, kJob, kEvent, kPart, kRuns, kRate, kMinimum, kLog, kColumns };
constexpr Column kCode = kPart;

std::optional<double> number_in(std::string_view cell) {
  double value = 0;
  const bool is_number = std::from_chars(cell.begin(), cell.end(), value).ec == std::errc();
  return is_number && value >= 0 && value < 1e15 ? std::optional(value) : std::nullopt;
}

int count_in(std::string_view cell) {
  return static_cast<int>(std::min(number_in(cell).value_or(1), 1e6));
}

void append(const fs::path& run_dir, const std::string& cells) {
  fs::create_directories(run_dir);
  std::ofstream file(run_dir / kJobLogName, std::ios::app);
  if (!(file << fmt::format("{:.0f}\t{}\n", std::floor(unix_time()), cells) << std::flush))
    throw Error("cannot write {}; check the free space", (run_dir / kJobLogName).string());
}

}  // namespace

JobLog::JobLog(const fs::path& run_dir) {
  std::ifstream file(run_dir / kJobLogName);
  for (std::string line; std::getline(file, line) && !file.eof();) {
    Words cells = split_at(line, '\t');
    cells.resize(kColumns);
    const std::optional<double> time = number_in(cells[kTime]);
    if (!time) continue;
    const std::string& job = cells[kJob];
    const std::string& event = cells[kEvent];
    if (event == "submitted" || event == "started") {
      const JobFacts facts{cells[kPart], std::max(count_in(cells[kRuns]), 1),
                           number_in(cells[kRate]), number_in(cells[kMinimum]).value_or(0)};
      // A job can start before riata-submit has noted it.
      const bool is_new = !jobs.contains(job);
      if (is_new || event == "submitted") jobs[job] = facts;
      if (is_new) has_begun = was_cancelled = false;
    }
    if (event == "started") {
      attempts.push_back({job, *time, cells[kLog]});
      has_begun = true;
    } else if (event == "ended") {
      const auto latest = std::views::reverse(attempts);
      if (const auto own = std::ranges::find(latest, job, &Attempt::job); own != latest.end()) {
        own->ended = time;
        own->code = count_in(cells[kCode]);
      }
    } else if (event == "cancelled") {
      was_cancelled = true;
    }
  }
}

void JobLog::note_submitted(const fs::path& run_dir, const std::string& job,
                            const JobFacts& facts) {
  append(run_dir,
         fmt::format("{}\tsubmitted\t{}\t{}\t{}\t{}", job, facts.part, facts.runs,
                     facts.rate ? fmt::to_string(*facts.rate) : "", facts.minimum_minutes));
}

void JobLog::note_cancelled(const fs::path& run_dir) { append(run_dir, "\tcancelled"); }

}  // namespace riata
