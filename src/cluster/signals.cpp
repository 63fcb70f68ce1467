#include "cluster/signals.h"

#include <atomic>
#include <csignal>

#include "base/error.h"

namespace riata {
namespace {

std::atomic<int> received = 0;

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { received = signal; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGUSR1, SIGTERM}) {
    if (sigaction(signal, &action, nullptr) != 0) throw Error("cannot catch signal {}", signal);
  }
}

int stop_signal() { return received; }

}  // namespace riata
