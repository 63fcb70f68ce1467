#pragma once

#include <mpi.h>

#include <atomic>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "cluster/hang_report.h"
#include "cluster/progress.h"
#include "cluster/world.h"

namespace riata {

// Ends the job when the thread that made it has made no progress for `timeout` seconds.
//
// One thread then calls the roll: it asks every rank what it is doing, and prints who holds the job
// up. A second thread keeps the time and calls no MPI, so the process ends even if MPI has hung.
class Watchdog {
 public:
  // Collective. A timeout of 0 turns it off.
  Watchdog(const World& world, double timeout);

 private:
  void keep_time(const std::stop_token& stop);
  void listen(const std::stop_token& stop);
  void call_roll();
  // Answers questions, and files the answers to this rank's own.
  void read_messages();
  void send(int rank, int tag, std::string text);
  void forget_sent_messages();

  Activity activity_{"the start-up"};
  double timeout_;
  Communicator communicator_;
  std::vector<RankStatus> ranks_;

  // Seconds that this process has run: a job that Slurm suspends doesn't age.
  std::atomic<double> now_ = 0;
  // No roll is called before this, since another rank is calling one or the job was only slow.
  std::atomic<double> quiet_until_ = 0;
  bool lower_rank_asked_ = false;

  struct Sent {
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };
  std::list<Sent> sent_;

  std::jthread timer_;
  std::jthread listener_;
};

}  // namespace riata
