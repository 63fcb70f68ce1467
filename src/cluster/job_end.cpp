#include "cluster/job_end.h"

#include <algorithm>
#include <charconv>

#include "base/clock.h"
#include "base/log.h"
#include "base/places.h"
#include "base/process.h"

namespace riata {
namespace {

// Slurm reports a job without a limit as ending in a year.
constexpr double kUnlimitedSeconds = 300.0 * 24 * 3600;

std::optional<int64_t> parse_time(std::string_view text) {
  if (text.starts_with("NONE")) return 0;
  int64_t seconds = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  const bool whole = rest == text.data() + text.size() || *rest == '\n';
  return error == std::errc() && whole ? std::optional(seconds) : std::nullopt;
}

}  // namespace

JobEnd::JobEnd() {
  // Slurm has set this since 23.02, but can't update it.
  end_ = parse_time(environment_variable("SLURM_JOB_END_TIME").value_or("")).value_or(0);
  if (const auto job = environment_variable("SLURM_JOB_ID")) {
    asker_ = std::jthread([this, job](const std::stop_token& stop) { ask_slurm(*job, stop); });
  }
}

void JobEnd::ask_slurm(const std::string& job, const std::stop_token& stop) {
  bool should_warn = end_ == 0;
  do {
    const Command squeue{{"env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", "-j", job, "-o", "%e"},
                         Command::Errors::kDropped,
                         60};
    const auto end = parse_time(squeue.run(stop).output);
    if (end) {
      end_ = *end;
    } else if (should_warn && !stop.stop_requested()) {
      log::warning(
          "squeue didn't say when job {} ends, so the run may not save before its time limit; "
          "submit with --signal=B:USR1@300 to be safe",
          job);
    }
    should_warn = false;
  } while (sleep_unless_stopped(stop, std::clamp(seconds_left().value_or(3000) / 5, 60., 300.)));
}

std::optional<double> JobEnd::seconds_left() const {
  const double left = static_cast<double>(end_) - unix_time();
  return end_ == 0 || left > kUnlimitedSeconds ? std::nullopt : std::optional(left);
}

}  // namespace riata
