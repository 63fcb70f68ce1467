// Streams and events for LibTorch's CPU device, which put work off until something waits for it.
#pragma once

#include <c10/core/Stream.h>

#include <functional>
#include <mutex>

namespace emulation {

// Guards all of the stand-ins' state.
std::recursive_mutex& state_mutex();

void install_streams();

// `work` is called until it returns true, once the stream has got that far.
void enqueue(c10::Stream stream, std::function<bool()> work);
bool is_idle(c10::Stream stream);

// The CPU's own operations can't be put off, so a wait of the current stream holds the host up,
// unless work is already queued there. After this call it never does, as on a GPU whose transfer
// will never end.
void let_host_run_ahead();

}  // namespace emulation
