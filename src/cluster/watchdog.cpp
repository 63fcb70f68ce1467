#include "cluster/watchdog.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "cluster/session.h"

namespace riata {
namespace {

// In seconds.
constexpr double kTick = 0.1;
constexpr double kTimeToAnswer = 3;
constexpr double kTimeForRollCall = 3 * kTimeToAnswer;

constexpr int kQuestionTag = 1;
constexpr int kAnswerTag = 2;

std::string encode(const std::vector<ThreadStatus>& threads) {
  std::string text;
  for (const auto& [activity, awaited, idle_seconds] : threads) {
    text += fmt::format("{}\n{}\n{}\n", activity, awaited, idle_seconds);
  }
  return text;
}

std::vector<ThreadStatus> decode(const std::string& text) {
  std::vector<ThreadStatus> threads;
  std::istringstream lines(text);
  ThreadStatus thread;
  for (std::string idle; std::getline(lines, thread.activity) &&
                         std::getline(lines, thread.awaited) && std::getline(lines, idle);) {
    thread.idle_seconds = std::stod(idle);
    threads.push_back(thread);
  }
  return threads;
}

}  // namespace

Watchdog::Watchdog(const World& world, double timeout)
    : timeout_(timeout), communicator_(Communicator::duplicate(world.communicator())) {
  for (std::string& host : world.all_gather(World::host_name()))
    ranks_.push_back({std::move(host)});
  if (timeout == 0) return;
  timer_ = std::jthread([this, host = World::host_name()](const std::stop_token& stop) {
    keep_time(stop);
    if (stop.stop_requested()) return;
    const ThreadStatus own = thread_statuses().front();
    log::write_error(fmt::format(
        "rank {} on {} has been waiting for {} in {} for {:.0f} s, and MPI doesn't respond. The "
        "same command resumes from the newest checkpoint",
        communicator_.rank(), host, own.awaited.empty() ? "its own work" : own.awaited,
        own.activity, own.idle_seconds));
    std::_Exit(kExitFailure);
  });
  listener_ = std::jthread([this](const std::stop_token& stop) {
    try {
      listen(stop);
    } catch (const Error& error) {
      log::warning("the watchdog has lost touch with the other ranks: {}", error.what());
    }
  });
}

// Returns when it is stopped, or when a roll call that is due has come to nothing.
void Watchdog::keep_time(const std::stop_token& stop) {
  while (sleep_unless_stopped(stop, kTick)) {
    now_ = now_ + kTick;
    age_threads(kTick);
    const double overdue =
        std::min(thread_statuses().front().idle_seconds - timeout_, now_ - quiet_until_);
    if (overdue > kTimeForRollCall) return;
  }
}

void Watchdog::listen(const std::stop_token& stop) {
  while (sleep_unless_stopped(stop, kTick)) {
    read_messages();
    if (thread_statuses().front().idle_seconds >= timeout_ && now_ >= quiet_until_) call_roll();
  }
}

void Watchdog::call_roll() {
  lower_rank_asked_ = false;
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    ranks_[rank].threads.reset();
    if (rank != communicator_.rank()) send(rank, kQuestionTag, "");
  }
  ranks_[communicator_.rank()].threads = thread_statuses();
  const auto answered = [](const RankStatus& rank) { return rank.threads.has_value(); };
  for (const double end = now_ + kTimeToAnswer;
       now_ < end && !std::ranges::all_of(ranks_, answered);) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    read_messages();
  }
  // Of ranks that ask at the same moment, the lowest speaks.
  if (lower_rank_asked_) return;
  if (const auto report = describe_hang(ranks_, timeout_)) {
    log::write_error(*report);
    end_job();  // if that hangs, the timer ends this process
  }
  quiet_until_ = now_ + kTimeToAnswer;
}

void Watchdog::read_messages() {
  forget_sent_messages();
  while (true) {
    int found = 0;
    MPI_Status status;
    // A probe may report nothing yet fetch a message, which only the next one finds.
    for (int probes = 0; probes < 8 && found == 0; ++probes) {
      check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_.get(), &found, &status),
                "MPI_Iprobe");
    }
    if (found == 0) return;
    int length = 0;
    check_mpi(MPI_Get_count(&status, MPI_CHAR, &length), "MPI_Get_count");
    std::string text(static_cast<size_t>(length), '\0');
    check_mpi(MPI_Recv(text.data(), length, MPI_CHAR, status.MPI_SOURCE, status.MPI_TAG,
                       communicator_.get(), MPI_STATUS_IGNORE),
              "MPI_Recv");
    if (status.MPI_TAG == kAnswerTag) {
      ranks_[status.MPI_SOURCE].threads = decode(text);
      continue;
    }
    send(status.MPI_SOURCE, kAnswerTag, encode(thread_statuses()));
    lower_rank_asked_ = lower_rank_asked_ || status.MPI_SOURCE < communicator_.rank();
    quiet_until_ = now_ + kTimeForRollCall;
  }
}

// Never blocks, since the other rank may be gone. A failure to send shows as a missing answer.
void Watchdog::send(int rank, int tag, std::string text) {
  Sent& message = sent_.emplace_back(Sent{std::move(text)});
  if (MPI_Isend(message.text.data(), static_cast<int>(message.text.size()), MPI_CHAR, rank, tag,
                communicator_.get(), &message.request) != MPI_SUCCESS) {
    sent_.pop_back();
  }
}

void Watchdog::forget_sent_messages() {
  sent_.remove_if([](Sent& message) {
    int done = 0;
    return MPI_Test(&message.request, &done, MPI_STATUS_IGNORE) != MPI_SUCCESS || done != 0;
  });
}

}  // namespace riata
