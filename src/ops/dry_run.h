// Operations also run on the meta device, whose tensors have no data. They then allocate what they
// would on a CPU or a GPU, and compute nothing.
#pragma once

#include <c10/core/Device.h>

#include <algorithm>
#include <array>
#include <cstdint>

namespace riata {

// The bytes that an allocator has handed out.
struct TensorBytes {
  int64_t live = 0;
  int64_t peak = 0;

  void add(int64_t bytes) { peak = std::max(peak, live += bytes); }
};

struct DryRun {
  int generation = 0;  // of the GPU that the meta device stands for; 0 for a CPU
  TensorBytes bytes;
};
// For the main thread. Tensors without data are counted from the first call on.
DryRun& dry_run();

inline bool is_gpu(at::Device device) {
  return device.is_meta() ? dry_run().generation > 0 : device.is_cuda();
}

// What an all-to-all brings a rank.
enum class Exchanged : uint8_t { kTokens, kHeads };

struct Flops {
  double done = 0;
  double wasted = 0;                  // of those: on padding, or on what had been worked out before
  std::array<double, 2> exchanged{};  // bytes
};
// This thread's operations add their arithmetic to it, with data or without.
Flops& flops();

}  // namespace riata
