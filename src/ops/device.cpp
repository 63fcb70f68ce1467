#include "ops/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/places.h"
#include "ops/cpu/arena.h"
#include "ops/cpu/vectors.h"
#include "ops/gpu.h"

namespace riata {
namespace {

int64_t node_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

// LibTorch would give every rank all of the node's cores.
int cores_of_this_rank(int ranks_on_node) {
  const auto share = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)) / ranks_on_node;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return std::max(share, 1);
  return std::clamp(share, 1, CPU_COUNT(&allowed));
}

// It doesn't exist until LibTorch has first used a GPU.
c10::DeviceAllocator& gpu_allocator() {
  at::globalContext().lazyInitDevice(at::kCUDA);
  return *c10::getDeviceAllocator(at::kCUDA);
}

}  // namespace

void prepare_cpu(int ranks_on_node, bool poison) {
  // Tiny probabilities and moments would otherwise take the processor's slow path. Threads that
  // start later inherit the setting.
  at::Context::setFlushDenormal(true);
  if (!environment_variable("OMP_NUM_THREADS")) {
    at::set_num_threads(cores_of_this_rank(ranks_on_node));
  }
  install_arena(static_cast<size_t>(node_memory()), poison);
}

void prepare_gpu(at::Device device, bool tf32) {
  if (!device.is_cuda()) return;
  at::globalContext().setAllowTF32CuBLAS(tf32);
  if constexpr (kWithCuda) gpu::expand_segments();
}

int gpu_generation(at::Device device) {
  if (device.is_meta()) return dry_run().generation;
  if constexpr (kWithCuda) return device.is_cuda() ? gpu::generation() : 0;
  return 0;
}

std::optional<Card> card_of([[maybe_unused]] at::Device device) {
  if constexpr (kWithCuda) {
    if (device.is_cuda()) return gpu::card();
  }
  return std::nullopt;
}

double peak_flops(at::Device device, at::ScalarType type) {
  const std::optional<Card> card = card_of(device);
  if (!card) return at::get_num_threads() * measure_core_flops();
  if (type != at::kFloat) return card->sixteen_bit_flops();
  const bool tf32 = card->major >= kAmpere && at::globalContext().allowTF32CuBLAS();
  return tf32 ? card->sixteen_bit_flops() / 2 : card->fp32_flops();
}

int64_t free_gpu_memory(at::Device device) {
  return static_cast<int64_t>(gpu_allocator().getMemoryInfo(device.index()).first);
}

void limit_tensor_memory(at::Device device, double bytes) {
  if (device.is_cpu()) return limit_arena(static_cast<size_t>(std::max(bytes, 0.0)));
  if constexpr (kWithCuda) gpu::limit_memory(bytes);
}

int64_t peak_memory(at::Device device, bool with_gaps) {
  if (device.is_cuda()) {
    const auto stats = gpu_allocator().getDeviceStats(device.index());
    return (with_gaps ? stats.reserved_bytes : stats.allocated_bytes)[0].peak;  // of all pools
  }
  rusage usage{};
  if (getrusage(RUSAGE_SELF, &usage) != 0) throw Error("getrusage failed");
  return usage.ru_maxrss * 1024;
}

void reset_peak_memory(at::Device device) {
  if (device.is_cpu()) return;
  gpu_allocator().emptyCache();
  gpu_allocator().resetPeakStats(device.index());
}

}  // namespace riata
