#include "cluster/progress.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "cluster/timeline.h"

namespace riata {
namespace {

struct Pulse {
  std::atomic<bool> moved = false;
  std::atomic<const char*> awaited = nullptr;
  // Under pulses_mutex.
  std::string activity;
  double idle_seconds = 0;
};

thread_local Pulse own_pulse;
std::mutex pulses_mutex;
std::vector<Pulse*> pulses;

}  // namespace

Activity::Activity(std::string name) {
  const std::scoped_lock lock(pulses_mutex);
  outer_ = std::exchange(own_pulse.activity, std::move(name));
  if (outer_.empty()) pulses.push_back(&own_pulse);
  note_progress();
}

Activity::~Activity() {
  const std::scoped_lock lock(pulses_mutex);
  own_pulse.activity = std::move(outer_);
  if (own_pulse.activity.empty()) std::erase(pulses, &own_pulse);
  note_progress();
}

Span::Span(Work work, std::string_view name) {
  if (Timeline* timeline = Timeline::of_this_thread()) timeline->open(work, name);
}

Span::~Span() {
  if (Timeline* timeline = Timeline::of_this_thread()) timeline->close();
}

Waiting::Waiting(const char* awaited)
    : outer_(own_pulse.awaited.exchange(awaited)), span_(Work::kWaiting, awaited) {
  note_progress();
}

Waiting::~Waiting() {
  own_pulse.awaited = outer_;
  note_progress();
}

void note_progress() { own_pulse.moved.store(true, std::memory_order_relaxed); }

void age_threads(double seconds) {
  const std::scoped_lock lock(pulses_mutex);
  for (Pulse* pulse : pulses) {
    pulse->idle_seconds = pulse->moved.exchange(false) ? 0 : pulse->idle_seconds + seconds;
  }
}

std::vector<ThreadStatus> thread_statuses() {
  const std::scoped_lock lock(pulses_mutex);
  std::vector<ThreadStatus> statuses;
  for (const Pulse* pulse : pulses) {
    const char* awaited = pulse->awaited;
    statuses.push_back({pulse->activity, awaited != nullptr ? awaited : "", pulse->idle_seconds});
  }
  return statuses;
}

}  // namespace riata
