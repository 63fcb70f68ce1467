// Where one thread's time goes: a total for each kind of work and, if asked, a trace of each span.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/progress.h"

namespace riata {

// In the order of Work. They are keys of launches.json, so they can't change.
inline constexpr std::array<std::string_view, 8> kWorkNames{
    "forward", "backward", "update", "data", "waiting", "evaluation", "saving", "other"};
using WorkSeconds = std::array<double, kWorkNames.size()>;

// A GPU runs behind the thread that feeds it, so the time of a mark is only known later.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;
  virtual void mark() noexcept = 0;
  // Waits for the marks since the last call, and gives each one's seconds since the watch was made.
  virtual std::vector<double> read() = 0;
  // Around every span, for a profiler.
  virtual void enter(std::string_view /*name*/) {}
  virtual void leave() noexcept {}
};
std::unique_ptr<Stopwatch> make_host_stopwatch();

// Records the Spans of the thread that made it. No Span may be open when it is made or destroyed.
class Timeline {
 public:
  static constexpr size_t kMostTraced = 200'000;  // spans and transfers

  Timeline(std::unique_ptr<Stopwatch> stopwatch, bool traces);
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  static Timeline* of_this_thread();

  void open(Work work, std::string_view name);
  void close();

  // Transfers overlap spans and each other, and count towards no total. Only for a trace.
  [[nodiscard]] bool traces() const;
  size_t depart(std::string_view name, size_t bytes);
  void arrive(size_t transfer);

  // The totals until now.
  const WorkSeconds& seconds();

  // Ends the trace, and returns it as events of Chrome's trace format, with commas between them.
  std::string take_trace(int process, const std::string& process_name);

 private:
  static constexpr size_t kNone = -1;

  struct Traced {
    std::string name;
    Work work = Work::kOther;
    size_t bytes = kNone;  // of a transfer
    double start = -1;
    double end = -1;
  };
  struct Open {
    Work work;
    size_t traced;
  };
  // One for each mark that has not been read.
  struct Edge {
    Work work_before;
    size_t traced;
  };

  [[nodiscard]] Work current() const { return open_.empty() ? Work::kOther : open_.back().work; }
  [[nodiscard]] bool is_between_steps() const;
  void mark(Work work_before, size_t traced);

  std::unique_ptr<Stopwatch> stopwatch_;
  bool traces_;
  std::vector<Traced> traced_;
  std::vector<Open> open_;
  std::vector<Edge> edges_;
  double last_mark_ = 0;
  WorkSeconds seconds_{};
};

}  // namespace riata
