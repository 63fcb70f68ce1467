#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>

namespace riata {

// When Slurm will end this job. A thread asks again now and then, since a limit can change and a
// busy controller can be slow to answer. One rank should have it, to spare the controller.
class JobEnd {
 public:
  JobEnd();

  // Nothing outside Slurm, or if the job has no limit.
  [[nodiscard]] std::optional<double> seconds_left() const;

 private:
  void ask_slurm(const std::string& job, const std::stop_token& stop);

  std::atomic<int64_t> end_ = 0;  // in seconds since 1970; 0 if there is none
  std::jthread asker_;
};

}  // namespace riata
