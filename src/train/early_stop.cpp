#include "train/early_stop.h"

#include <algorithm>
#include <csignal>

#include "base/log.h"
#include "cluster/session.h"

namespace riata {
namespace {

constexpr double kUsualMarginSeconds = 120;
constexpr int64_t kOutOfTime = 1000;  // Above any signal's number.

}  // namespace

EarlyStop::EarlyStop(const TrainOptions& options, const World& world)
    : world_(&world), note_(options.run_dir() / "unfinished"), margin_(options.stop_margin) {
  catch_stop_signals();
  if (world.is_root()) job_end_.emplace();
}

std::optional<std::string> EarlyStop::reason(double step_seconds, const Saver* saver) const {
  const std::optional<double> left = job_end_ ? job_end_->seconds_left() : std::nullopt;
  int64_t cause = stop_signal();
  if (left) {
    // A short job must still get something done.
    const double allotted = *left + seconds_since(start_);
    const double margin = margin_.value_or(std::min(kUsualMarginSeconds, allotted / 5));
    const double save_seconds = saver != nullptr ? saver->seconds_to_save(allotted / 8) : 0;
    if (*left < margin + (2 * step_seconds) + (2 * save_seconds)) cause = kOutOfTime;
  }
  cause = world_->max(cause);
  if (cause == 0) return std::nullopt;
  if (cause != kOutOfTime) return cause == SIGTERM ? "SIGTERM came" : "SIGUSR1 came";
  return "the job's time limit is " + log::duration(std::max(left.value_or(0), 0.0)) + " away";
}

void EarlyStop::note_start() const {
  world_->on_root([&] { write_file_atomically(note_, "training\n"); });
}

void EarlyStop::note_finish() const {
  world_->on_root([&] { fs::remove(note_); });
}

void EarlyStop::leave(int64_t step, const std::string& reason) const {
  const std::string line = fmt::format("stopped after step {}, since {}", step, reason);
  world_->on_root([&] { write_file_atomically(note_, line + "\n"); });
  log::info("{}; the same command resumes", line);
  throw StoppedEarly();
}

}  // namespace riata
