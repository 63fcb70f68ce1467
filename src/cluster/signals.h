#pragma once

namespace riata {

// From now on SIGUSR1 and SIGTERM don't end the process, but ask it to stop.
void catch_stop_signals();

// The last of them that came, or 0.
int stop_signal();

}  // namespace riata
