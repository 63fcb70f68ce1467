#include "cluster/timeline.h"

#include <fmt/format.h>

#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/clock.h"
#include "base/json.h"

namespace riata {
namespace {

thread_local Timeline* active = nullptr;

class HostStopwatch final : public Stopwatch {
 public:
  void mark() noexcept override { marks_.push_back(seconds_since(start_)); }
  std::vector<double> read() override { return std::exchange(marks_, {}); }

 private:
  Clock::time_point start_ = Clock::now();
  std::vector<double> marks_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_host_stopwatch() { return std::make_unique<HostStopwatch>(); }

Timeline::Timeline(std::unique_ptr<Stopwatch> stopwatch, bool traces)
    : stopwatch_(std::move(stopwatch)), traces_(traces) {
  active = this;
}

Timeline::~Timeline() { active = nullptr; }

Timeline* Timeline::of_this_thread() { return active; }

bool Timeline::is_between_steps() const {
  return current() == Work::kEvaluation || current() == Work::kSaving;
}

bool Timeline::traces() const {
  return traces_ && traced_.size() < kMostTraced && !is_between_steps();
}

void Timeline::mark(Work work_before, size_t traced) {
  edges_.push_back({work_before, traced});
  stopwatch_->mark();
}

void Timeline::open(Work work, std::string_view name) {
  stopwatch_->enter(name);
  const Work outer = current();
  const size_t traced = traces() ? traced_.size() : kNone;
  if (traced != kNone) traced_.push_back({std::string(name), work});
  open_.push_back({is_between_steps() ? outer : work, traced});
  if (traced != kNone || current() != outer) mark(outer, traced);
}

void Timeline::close() {
  const auto [work, traced] = open_.back();
  open_.pop_back();
  if (traced != kNone || current() != work) mark(work, traced);
  stopwatch_->leave();
}

size_t Timeline::depart(std::string_view name, size_t bytes) {
  traced_.push_back({.name = std::string(name), .bytes = bytes});
  mark(current(), traced_.size() - 1);
  return traced_.size() - 1;
}

void Timeline::arrive(size_t transfer) { mark(current(), transfer); }

const WorkSeconds& Timeline::seconds() {
  mark(current(), kNone);
  const std::vector<double> times = stopwatch_->read();
  for (size_t i = 0; i < times.size(); ++i) {
    const auto [work, traced] = edges_.at(i);
    seconds_.at(static_cast<size_t>(work)) += times[i] - std::exchange(last_mark_, times[i]);
    // It may have begun before the trace was taken.
    if (traced >= traced_.size()) continue;
    (traced_[traced].start < 0 ? traced_[traced].start : traced_[traced].end) = times[i];
  }
  edges_.clear();
  return seconds_;
}

std::string Timeline::take_trace(int process, const std::string& process_name) {
  seconds();
  traces_ = false;
  std::string text =
      fmt::format(R"({{"ph":"M","pid":{},"name":"process_name","args":{{"name":{}}}}})", process,
                  dump_json(process_name));
  const auto add = [&](const Traced& span, char phase, double time, const std::string& rest) {
    fmt::format_to(std::back_inserter(text),
                   R"(,{}{{"ph":"{}","pid":{},"tid":0,"name":{},"ts":{:.3f},{}}})", '\n', phase,
                   process, dump_json(span.name), 1e6 * time, rest);
  };
  size_t transfers = 0;
  for (const Traced& span : std::exchange(traced_, {})) {
    if (span.end < 0) continue;
    if (span.bytes == kNone) {
      add(span, 'X', span.start,
          fmt::format(R"("dur":{:.3f},"cat":"{}")", 1e6 * (span.end - span.start),
                      kWorkNames.at(static_cast<size_t>(span.work))));
      continue;
    }
    const std::string identity =
        fmt::format(R"("cat":"transfer","id2":{{"local":"{:#x}"}})", ++transfers);
    add(span, 'b', span.start, fmt::format(R"({},"args":{{"bytes":{}}})", identity, span.bytes));
    add(span, 'e', span.end, identity);
  }
  return text;
}

}  // namespace riata
