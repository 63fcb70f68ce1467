// Runs a grid's threads as fibers, block after block. Each warp runs as far as the barriers let it
// before the next one starts, which is the order that a missing barrier suffers most from.

#include <cuda_runtime.h>

#include <array>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <vector>

#include "emulation/fault.h"

namespace emulation {
namespace {

namespace context = boost::context;

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = 64 << 10;

// Where a thread has stopped, if not at the barrier of that number.
constexpr int kEnded = -1;
constexpr int kShuffle = -2;

struct Thread {
  context::fiber own, scheduler;
  int stop = kEnded;
  float offered = 0;
  int distance = 0;
  float received = 0;
};

const std::function<void()>* kernel = nullptr;

void pause(Thread& thread, int stop) {
  thread.stop = stop;
  thread.scheduler = std::move(thread.scheduler).resume();
}

// They serve every launch, and never end.
std::vector<Thread>& make_threads() {
  auto& all = *new std::vector<Thread>(kMostThreads);
  for (Thread& thread : all) {
    thread.own = {std::allocator_arg, context::protected_fixedsize_stack(kStackBytes),
                  [&thread](context::fiber&& scheduler) -> context::fiber {
                    for (thread.scheduler = std::move(scheduler);; pause(thread, kEnded))
                      (*kernel)();
                  }};
  }
  return all;
}

std::span<Thread> threads() {
  static std::vector<Thread>& all = make_threads();
  return all;
}

void require(bool holds, const char* fault) {
  if (holds) return;
  static_cast<void>(std::fprintf(stderr, "emulated CUDA: in block %u, %s\n", blockIdx.x, fault));
  std::abort();
}

// Returns where the warp has stopped.
int run_warp(unsigned first) {
  const std::span<Thread> lanes = threads().subspan(first, kWarp);
  while (true) {
    for (threadIdx.x = first; Thread& lane : lanes) {
      lane.own = std::move(lane.own).resume();
      require(lane.stop == lanes[0].stop, "a warp's threads part at a shuffle or a barrier");
      ++threadIdx.x;
    }
    if (lanes[0].stop != kShuffle) return lanes[0].stop;
    for (unsigned i = 0; i < kWarp; ++i) lanes[i].received = lanes[i ^ lanes[i].distance].offered;
  }
}

void run_block() {
  for (int stop = 0; stop != kEnded;) {
    stop = run_warp(0);
    for (unsigned first = kWarp; first < blockDim.x; first += kWarp) {
      require(run_warp(first) == stop, "some warps miss a barrier");
    }
  }
}

}  // namespace

void barrier(int site) {
  static const int removed = fault().starts_with("barrier-") ? std::stoi(fault().substr(8)) : -1;
  if (site != removed) pause(threads()[threadIdx.x], site);
}

float shuffle_xor(unsigned mask, float value, int distance) {
  require(mask == ~0U && distance > 0 && distance < static_cast<int>(kWarp),
          "a shuffle isn't among a whole warp");
  Thread& thread = threads()[threadIdx.x];
  thread.offered = value;
  thread.distance = distance;
  pause(thread, kShuffle);
  return thread.received;
}

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  const unsigned size = config.blockDim.x;
  if (config.gridDim.x == 0 || size == 0 || size > kMostThreads || size % kWarp != 0) {
    return cudaErrorInvalidConfiguration;
  }
  kernel = &thread;
  blockDim = config.blockDim;
  // From the last, since no kernel may count on their order.
  for (blockIdx.x = config.gridDim.x; blockIdx.x-- > 0;) run_block();
  return cudaSuccess;
}

}  // namespace emulation
