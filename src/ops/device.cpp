#include "ops/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/places.h"
#include "ops/cpu/arena.h"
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

bool is_ampere_or_later([[maybe_unused]] at::Device device) {
  if constexpr (kWithCuda) return device.is_cuda() && gpu::is_ampere_or_later();
  return false;
}

int64_t free_gpu_memory() {
  if constexpr (kWithCuda) return gpu::free_memory();
  return 0;
}

void limit_tensor_memory([[maybe_unused]] at::Device device, double bytes) {
  if constexpr (kWithCuda) {
    if (device.is_cuda()) {
      at::globalContext().lazyInitDevice(at::kCUDA);
      return gpu::limit_memory(bytes);
    }
  }
  limit_arena(static_cast<size_t>(std::max(bytes, 0.0)));
}

int64_t peak_memory([[maybe_unused]] at::Device device) {
  if constexpr (kWithCuda) {
    if (device.is_cuda()) return gpu::peak_memory();
  }
  rusage usage{};
  if (getrusage(RUSAGE_SELF, &usage) != 0) throw Error("getrusage failed");
  return usage.ru_maxrss * 1024;
}

}  // namespace riata
