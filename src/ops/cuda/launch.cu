// Runs kernels on a GPU: a thread block does one item.

#include <cuda_runtime.h>

#include <algorithm>
#include <cfloat>
#include <limits>

#include "base/numbers.h"
#include "ops/kernels/list.h"
#include "ops/kernels/pack.h"

namespace riata::kernels {
namespace {

constexpr int kWarp = 32;
constexpr int kMostThreads = 1024;

RIATA_KERNEL int member() { return static_cast<int>(threadIdx.x); }
RIATA_KERNEL int members() { return static_cast<int>(blockDim.x); }

struct Add {
  static constexpr float kIdentity = 0;
  RIATA_KERNEL static float of(float a, float b) { return a + b; }
};
struct Larger {
  static constexpr float kIdentity = -INFINITY;
  RIATA_KERNEL static float of(float a, float b) { return fmaxf(a, b); }
};

template <typename Combine, int N>
RIATA_KERNEL float over_pack(float value, const Pack<float, N> pack) {
  RIATA_UNROLL
  for (const float element : pack.at) value = Combine::of(value, element);
  return value;
}

template <typename Combine>
RIATA_KERNEL float over_warp(float value) {
  RIATA_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = Combine::of(value, __shfl_xor_sync(0xffffffffU, value, distance));
  }
  return value;
}

template <typename Combine>
RIATA_KERNEL float over_block(float value) {
  __shared__ float of_warps[kMostThreads / kWarp];
  const int lane = member() % kWarp;
  value = over_warp<Combine>(value);
  if (lane == 0) of_warps[member() / kWarp] = value;
  __syncthreads();
  value = lane < members() / kWarp ? of_warps[lane] : Combine::kIdentity;
  // The next reduction must not overwrite what a slower warp has yet to read.
  __syncthreads();
  return over_warp<Combine>(value);
}

// A thread that has one pack of a loop.
template <int N>
struct Member {
  int first;

  template <typename... Loop>
  RIATA_KERNEL void each(int n, const Loop&... loop) const {
    if (first < n) on_pack<N>(first, loop...);
  }
};

// Threads that take N elements at a time. With `kOnePack`, there is a thread for every pack.
template <int N, bool kOnePack = false>
struct Block : RowsInMemory {
  template <typename... Loop>
  RIATA_KERNEL void each(int n, const Loop&... loop) const {
    own_packs(n, [&](int i) { on_pack<N>(i, loop...); });
  }

  template <typename Function>
  RIATA_KERNEL void split(int groups, int n, Function f) const {
    own_packs(groups * n, [&](int i) { f(i / n, Member<N>{i % n}); });
  }

  template <typename Function>
  RIATA_KERNEL void once(Function f) const {
    if (member() == 0) f();
  }

  template <typename... Loop>
  RIATA_KERNEL float sum(int n, const Loop&... loop) const {
    return reduce<Add>(n, loop...);
  }

  template <typename... Loop>
  RIATA_KERNEL float max(int n, const Loop&... loop) const {
    return reduce<Larger>(n, loop...);
  }

  // One pass: a thread rescales its sum whenever its maximum rises.
  template <typename... Loop>
  RIATA_KERNEL Exponentials exponentials(int n, const Loop&... loop) const {
    float top = -FLT_MAX;
    float total = 0;
    own_packs(n, [&](int i) {
      const Pack<float, N> values = on_pack<N>(i, loop...);
      const float higher = over_pack<Larger>(top, values);
      total *= exponential(top - higher);
      RIATA_UNROLL
      for (const float value : values.at) total += exponential(value - higher);
      top = higher;
    });
    const float highest = over_block<Larger>(top);
    return {highest, over_block<Add>(total * exponential(top - highest))};
  }

  template <typename Function>
  RIATA_KERNEL static void own_packs(int n, Function f) {
    for (int i = member() * N; i < n; i += members() * N) {
      f(i);
      if constexpr (kOnePack) break;
    }
  }

  template <typename Combine, typename... Loop>
  RIATA_KERNEL static float reduce(int n, const Loop&... loop) {
    float value = Combine::kIdentity;
    own_packs(n, [&](int i) { value = over_pack<Combine>(value, on_pack<N>(i, loop...)); });
    return over_block<Combine>(value);
  }
};

// A block that holds rows in its registers.
template <int N>
struct HoldingBlock : Block<N, true> {
  template <typename T>
  RIATA_KERNEL Held<T, N> hold(T* row) const {
    return {row, {}};
  }

  template <typename T>
  RIATA_KERNEL void load(int n, Held<T, N>& row) const {
    this->own_packs(
        n, [&](int i) { row.pack = *reinterpret_cast<const decltype(row.pack)*>(row.home + i); });
  }

  template <typename T>
  RIATA_KERNEL void store(int n, const Held<T, N>& row) const {
    this->own_packs(n, [&](int i) { *reinterpret_cast<Pack<T, N>*>(row.home + i) = row.pack; });
  }
};

// A row of logits is far wider than any other, and fewer of them in flight stay in the cache.
template <typename K>
constexpr int kThreadsFor = 256;
template <typename T>
constexpr int kThreadsFor<CrossEntropy<T>> = kMostThreads;
template <>
constexpr int kThreadsFor<ChooseScale> = kMostThreads;  // its only block

template <typename K, typename Team, int kThreads>
__global__ void __launch_bounds__(kThreads) run_items(const K kernel) {
  kernel.run(blockIdx.x, Team{});
}

template <typename K>
concept HoldsRows = K::kHoldsRows;

struct Launcher {
  bool packs;
  cudaStream_t stream;

  template <typename K>
  cudaError_t operator()(const K& kernel) const {
    if (kernel.items == 0) return cudaSuccess;
    if (kernel.items > std::numeric_limits<int>::max()) return cudaErrorInvalidConfiguration;
    if (!packs) return launch<Block<1>, kThreadsFor<K>>(kernel, kernel.span());
    const int count = divide_up(kernel.span(), K::kPack);
    if constexpr (HoldsRows<K>) {
      if (count <= kMostThreads) return launch<HoldingBlock<K::kPack>, kMostThreads>(kernel, count);
    }
    return launch<Block<K::kPack>, kThreadsFor<K>>(kernel, count);
  }

  // The threads are as few as take `count` turns in the fewest rounds, so that few stand idle.
  template <typename Team, int kThreads, typename K>
  [[nodiscard]] cudaError_t launch(const K& kernel, int count) const {
    const int turns = std::max(count, 1);
    cudaLaunchConfig_t config{};
    config.gridDim = dim3(static_cast<unsigned>(kernel.items));
    config.blockDim = dim3(round_up(divide_up(turns, divide_up(turns, kThreads)), kWarp));
    config.stream = stream;
    return cudaLaunchKernelEx(&config, run_items<K, Team, kThreads>, kernel);
  }
};

}  // namespace

int launch_on_stream(const Kernel& kernel, bool packs, void* stream) {
  return std::visit(Launcher{packs, static_cast<cudaStream_t>(stream)}, kernel.chosen);
}

}  // namespace riata::kernels
