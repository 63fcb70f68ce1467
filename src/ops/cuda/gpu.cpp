#include "ops/gpu.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <algorithm>

namespace riata::gpu {

void launch(const kernels::Kernel& kernel) {
  C10_CUDA_CHECK(static_cast<cudaError_t>(
      kernels::launch_on_stream(kernel, c10::cuda::getCurrentCUDAStream().stream())));
}

bool is_ampere_or_later() {
  int major = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor,
                                        c10::cuda::current_device()));
  return major >= 8;
}

int64_t free_memory() {
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return static_cast<int64_t>(free);
}

int64_t peak_memory() {
  const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
  return stats.allocated_bytes[0].peak;  // the first entry sums all pools
}

void limit_memory(double bytes) {
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  c10::cuda::CUDACachingAllocator::setMemoryFraction(
      std::clamp(bytes / static_cast<double>(total), 0.0, 1.0), c10::cuda::current_device());
}

void* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  C10_CUDA_CHECK(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
  return memory;
}

// A deleter can't report a failure.
void free_pinned(void* memory) { static_cast<void>(cudaFreeHost(memory)); }

}  // namespace riata::gpu
