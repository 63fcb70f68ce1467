// What each thread is doing and waiting for, so that the watchdog can say where a job hangs and a
// Timeline where its time goes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace riata {

// Names this thread's work while it lives, as in "step 12". Only a thread that has one is watched.
class Activity {
 public:
  explicit Activity(std::string name);
  Activity(const Activity&) = delete;
  Activity& operator=(const Activity&) = delete;
  ~Activity();

 private:
  std::string outer_;
};

// What a rank's time is spent on. kOther is all that no Span claims.
enum class Work : uint8_t {
  kForward,
  kBackward,
  kUpdate,
  kData,
  kWaiting,
  kEvaluation,
  kSaving,
  kOther,
};

// Gives its lifetime, less that of the spans inside it, to a kind of work; an evaluation or a save
// keeps the inner time too. `name` labels it in a trace. It does nothing on a thread that has no
// Timeline, and is cheap enough for every visit to a unit.
class Span {
 public:
  Span(Work work, std::string_view name);
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span();
};

// Says that this thread waits for others, as for "an all-reduce". Cheap enough for every call.
class Waiting {
 public:
  explicit Waiting(const char* awaited);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

 private:
  const char* outer_;
  Span span_;
};

// The start and end of each of the above count as progress. This is for long work between them.
void note_progress();

struct ThreadStatus {
  std::string activity;
  std::string awaited;  // empty unless it waits
  double idle_seconds = 0;
};

// Adds `seconds` to the idle time of each thread that has made no progress since the last call.
void age_threads(double seconds);
// The oldest thread comes first.
std::vector<ThreadStatus> thread_statuses();

}  // namespace riata
