#include "comm/ring.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/clock.h"

namespace riata {
namespace {

using std::chrono::microseconds;

constexpr microseconds kShortestNap(200);
constexpr microseconds kLongestNap(1600);
// A waiter that has seen nothing move for this long has a late peer, which may need its core.
constexpr microseconds kSpinTime(3000);
constexpr std::chrono::seconds kDrainTime(2);

}  // namespace

Ring::Ring(const World& world)
    : communicator_(Communicator::duplicate(world.communicator())),
      rank_(world.rank()),
      size_(world.size()),
      scratch_(kLanes * RingSchedule::kChunkBytes) {
  requests_.fill(MPI_REQUEST_NULL);
  service_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

Ring::~Ring() {
  service_.request_stop();
  service_.join();
  drain();
}

uint64_t Ring::submit(const RingJob& job, Ready ready) {
  const std::scoped_lock lock(queue_mutex_);
  queue_.push_back({RingSchedule(job, rank_, size_), std::move(ready)});
  work_arrived_.notify_one();
  return ++submitted_;
}

void Ring::wait(uint64_t ticket) {
  if (done(ticket)) return;
  waiter_coming_ = true;
  const std::scoped_lock lock(progress_mutex_);
  waiter_coming_ = false;
  if (failure_) std::rethrow_exception(failure_);
  Clock::time_point moved = Clock::now();
  while (!done(ticket)) {
    if (advance()) {
      moved = Clock::now();
    } else if (Clock::now() - moved > kSpinTime) {
      std::this_thread::sleep_for(kShortestNap);
    }
  }
}

void Ring::serve(const std::stop_token& stop) {
  microseconds nap = kShortestNap;
  uint64_t seen = 0;
  while (!stop.stop_requested()) {
    {
      // Park only after a nap in which nothing was submitted. A wake-up takes longer than a short
      // allreduce, so a run of blocking calls should not pay for one each.
      std::unique_lock lock(queue_mutex_);
      if (submitted_ == seen && done(seen)) {
        work_arrived_.wait(lock, stop, [&] { return submitted_ != seen; });
        nap = kShortestNap;
      }
      seen = submitted_;
    }
    std::this_thread::sleep_for(nap);
    nap = std::min(2 * nap, kLongestNap);
    const std::unique_lock lock(progress_mutex_, std::try_to_lock);
    try {
      while (lock && !waiter_coming_ && advance()) nap = kShortestNap;
    } catch (...) {
      failure_ = std::current_exception();
      return;
    }
  }
}

// Peers may need this rank's part of jobs that nobody here waited for. But if this rank is on its
// way out with an error of its own, they may never answer, so give up when nothing moves.
void Ring::drain() noexcept {
  try {
    Clock::time_point moved = Clock::now();
    while (!failure_ && !done(submitted_) && Clock::now() - moved < kDrainTime) {
      if (advance()) {
        moved = Clock::now();
      } else {
        std::this_thread::sleep_for(kShortestNap);
      }
    }
  } catch (...) {
    failure_ = std::current_exception();
  }
  for (MPI_Request& request : requests_) {
    if (request == MPI_REQUEST_NULL) continue;
    // Failures are ignored: the job is about to be aborted.
    MPI_Cancel(&request);
    MPI_Request_free(&request);
  }
}

bool Ring::advance() {
  const bool started = !running_ && start_next_job();
  if (!running_) return false;
  const bool moved = poll_lanes(*running_);
  if (std::ranges::any_of(lanes_, &Lane::busy)) return started || moved;
  running_.reset();
  ++completed_;
  return true;
}

bool Ring::start_next_job() {
  std::unique_lock lock(queue_mutex_);
  if (queue_.empty() || (queue_.front().ready && !queue_.front().ready())) return false;
  const RingSchedule& schedule = running_.emplace(queue_.front().schedule);
  queue_.pop_front();
  lock.unlock();
  for (size_t i = 0; i < std::min(kLanes, schedule.columns()); ++i) {
    lanes_[i].column = i;
    lanes_[i].index = 0;
    post_next_hop(schedule, i);
  }
  return true;
}

bool Ring::poll_lanes(const RingSchedule& schedule) {
  std::array<int, 2 * kLanes> which{};
  int ended = 0;
  check_mpi(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &ended, which.data(),
                         MPI_STATUSES_IGNORE),
            "MPI_Testsome");
  if (ended == MPI_UNDEFINED || ended == 0) return false;
  for (size_t i = 0; i < kLanes; ++i) {
    Lane& lane = lanes_[i];
    const bool in_flight =
        requests_[2 * i] != MPI_REQUEST_NULL || requests_[(2 * i) + 1] != MPI_REQUEST_NULL;
    if (!lane.busy || in_flight) continue;
    schedule.add(lane.hop);
    ++lane.index;
    post_next_hop(schedule, i);
  }
  return true;
}

void Ring::post_next_hop(const RingSchedule& schedule, size_t lane_index) {
  Lane& lane = lanes_[lane_index];
  for (; lane.column < schedule.columns(); lane.column += kLanes, lane.index = 0) {
    if (lane.index == 0) schedule.prepare(lane.column);
    if (lane.index < schedule.hops()) break;
  }
  lane.busy = lane.column < schedule.columns();
  if (!lane.busy) return;

  std::byte* scratch = &scratch_[lane_index * RingSchedule::kChunkBytes];
  lane.hop = schedule.hop(lane.column, lane.index, scratch);
  const Hop& hop = lane.hop;
  const int tag = static_cast<int>(lane_index);
  check_mpi(MPI_Irecv(hop.received.data(), static_cast<int>(hop.received.size()), MPI_BYTE,
                      hop.from, tag, communicator_.get(), &requests_[2 * lane_index]),
            "MPI_Irecv");
  check_mpi(MPI_Isend(hop.sent.data(), static_cast<int>(hop.sent.size()), MPI_BYTE, hop.to, tag,
                      communicator_.get(), &requests_[(2 * lane_index) + 1]),
            "MPI_Isend");
}

}  // namespace riata
