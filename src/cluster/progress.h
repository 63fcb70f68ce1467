// What each thread is doing and waiting for, so that the watchdog can say where a job hangs.
#pragma once

#include <string>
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

// Says that this thread waits for others, as for "an all-reduce". Cheap enough for every call.
class Waiting {
 public:
  explicit Waiting(const char* awaited);
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

 private:
  const char* outer_;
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
