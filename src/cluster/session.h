#pragma once

#include <exception>
#include <functional>

#include "base/error.h"
#include "cluster/world.h"

namespace riata {

// Every rank throws this to leave with the exit code that says "run it again".
struct StoppedEarly : std::exception {};

// Starts MPI, runs `work` and returns the process's exit code. An error is printed once, however
// many ranks meet it, and ends the ranks that didn't.
int run_in_world(const std::function<void(const World&)>& work);

// Ends every rank at once, under any launcher, and runs no destructor.
[[noreturn]] void end_job(int code = kExitFailure);

// From now on SIGUSR1 and SIGTERM don't end the process, but ask it to stop.
void catch_stop_signals(bool also_interrupt = false);

// The last of them that came, or 0.
int stop_signal();

}  // namespace riata
