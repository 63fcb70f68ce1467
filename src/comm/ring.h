#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

#include "cluster/world.h"
#include "comm/ring_schedule.h"

namespace riata {

// Runs collectives on raw memory over MPI point-to-point messages, one after another.
//
// MPI moves data only inside its calls, so a service thread polls while the caller computes. It
// sleeps between polls, since it may share the caller's core. A caller that waits polls for itself.
class Ring {
 public:
  // Says whether a job's input has arrived. It may be called from the service thread.
  using Ready = std::function<bool()>;

  explicit Ring(const World& world);
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring();

  // Returns the job's ticket. Its memory must stay valid until it ends or the ring is destroyed.
  uint64_t submit(const RingJob& job, Ready ready = {});

  // Returns when that job and all earlier ones have ended on this rank.
  void wait(uint64_t ticket);

  [[nodiscard]] bool done(uint64_t ticket) const { return completed_ >= ticket; }

 private:
  static constexpr size_t kLanes = 4;

  struct Queued {
    RingSchedule schedule;
    Ready ready;
  };

  // Lane i carries columns i, i + kLanes and so on, one hop at a time, under MPI tag i.
  struct Lane {
    bool busy = false;
    size_t column = 0;
    int index = 0;
    Hop hop;
  };

  void serve(const std::stop_token& stop);
  void drain() noexcept;

  // These run under progress_mutex_. The first three return whether anything moved.
  bool advance();
  bool start_next_job();
  bool poll_lanes(const RingSchedule& schedule);
  void post_next_hop(const RingSchedule& schedule, size_t lane_index);

  Communicator communicator_;
  int rank_;
  int size_;

  // A separate lock, so that submitting never waits for the service thread's copies and sums.
  std::mutex queue_mutex_;
  std::condition_variable_any work_arrived_;
  std::deque<Queued> queue_;
  uint64_t submitted_ = 0;

  std::atomic<bool> waiter_coming_ = false;  // tells the service thread to hand the lock over
  std::mutex progress_mutex_;
  std::optional<RingSchedule> running_;
  std::array<Lane, kLanes> lanes_;
  std::array<MPI_Request, 2 * kLanes> requests_{};  // each lane's receive and send
  std::vector<std::byte> scratch_;
  std::exception_ptr failure_;  // met by the service thread, for the next waiter to throw
  std::atomic<uint64_t> completed_ = 0;

  std::jthread service_;
};

}  // namespace riata
