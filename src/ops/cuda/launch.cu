// Runs kernels on a GPU: a thread block does one item.

#include <cuda_runtime.h>

#include <limits>

#include "ops/kernels/list.h"

namespace riata::kernels {
namespace {

constexpr int kWarp = 32;

template <int kThreads>
struct Block {
  template <typename Function>
  RIATA_KERNEL void each(int n, Function f) const {
    for (int i = static_cast<int>(threadIdx.x); i < n; i += kThreads) f(i);
  }

  template <typename Function>
  RIATA_KERNEL void each_of_groups(int groups, int n, Function f) const {
    each(groups * n, [&](int i) { f(i / n, i % n); });
  }

  // Several values are computed before any is stored, so that their loads are in flight together.
  template <typename T, typename Function>
  RIATA_KERNEL void store(int n, T* out, Function f) const {
    constexpr int kBatch = 4;
    int i = static_cast<int>(threadIdx.x);
    for (; i + (kBatch - 1) * kThreads < n; i += kBatch * kThreads) {
      float values[kBatch];
#pragma unroll
      for (int j = 0; j < kBatch; ++j) values[j] = f(i + j * kThreads);
#pragma unroll
      for (int j = 0; j < kBatch; ++j) out[i + j * kThreads] = static_cast<T>(values[j]);
    }
    for (; i < n; i += kThreads) out[i] = static_cast<T>(f(i));
  }

  template <typename Function>
  RIATA_KERNEL float sum(int n, Function f) const {
    return reduce(n, f, 0.0F, [](float a, float b) { return a + b; });
  }

  template <typename Function>
  RIATA_KERNEL float max(int n, Function f) const {
    return reduce(n, f, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
  }

  template <typename Function, typename Combine>
  RIATA_KERNEL float reduce(int n, Function f, float identity, Combine combine) const {
    __shared__ float of_warps[kThreads / kWarp];
    float value = identity;
#pragma unroll 4
    for (int i = static_cast<int>(threadIdx.x); i < n; i += kThreads) value = combine(value, f(i));
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = combine(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = identity;
    for (int warp = 0; warp < kThreads / kWarp; ++warp) value = combine(value, of_warps[warp]);
    // The next reduction must not overwrite what a slower warp has yet to read.
    __syncthreads();
    return value;
  }
};

// A row of logits is far wider than any other, and fewer of them in flight stay in the cache.
template <typename K>
constexpr int kThreadsFor = 256;
template <typename T>
constexpr int kThreadsFor<CrossEntropy<T>> = 1024;

template <typename K, int kThreads>
__global__ void __launch_bounds__(kThreads) run_items(const K kernel) {
  kernel.run(blockIdx.x, Block<kThreads>{});
}

struct Launcher {
  cudaStream_t stream;

  template <typename K>
  cudaError_t operator()(const K& kernel) const {
    if (kernel.items == 0) return cudaSuccess;
    if (kernel.items > std::numeric_limits<int>::max()) return cudaErrorInvalidConfiguration;
    constexpr int kThreads = kThreadsFor<K>;
    run_items<K, kThreads><<<static_cast<unsigned>(kernel.items), kThreads, 0, stream>>>(kernel);
    return cudaGetLastError();
  }
};

}  // namespace

int launch_on_stream(const Kernel& kernel, void* stream) {
  return std::visit(Launcher{static_cast<cudaStream_t>(stream)}, kernel);
}

}  // namespace riata::kernels
