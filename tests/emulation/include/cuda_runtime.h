// As much of CUDA as Riata's kernels use, for a host compiler. blocks.cpp runs the threads.
#pragma once

#include <bit>
#include <cmath>
#include <functional>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)
// Blocks run one after another, so each finds what the last one left.
#define __shared__ static
#define __syncthreads() emulation::barrier(__COUNTER__)
#define __shfl_xor_sync(mask, value, distance) emulation::shuffle_xor(mask, value, distance)
#define __expf(x) std::exp(x)
#define __fdividef(x, y) ((x) / (y))
#define __float_as_uint(x) std::bit_cast<unsigned>(x)

struct dim3 {
  unsigned x = 1;
  dim3() = default;
  explicit dim3(unsigned size) : x(size) {}
};
inline dim3 threadIdx, blockIdx, blockDim;

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
using cudaStream_t = struct CUstream_st*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulation {

void barrier(int site);
float shuffle_xor(unsigned mask, float value, int distance);
cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

}  // namespace emulation

template <typename Parameter, typename Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameter),
                               const Argument& argument) {
  return emulation::run_grid(*config, [&] { kernel(argument); });
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
