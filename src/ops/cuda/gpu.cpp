#include "ops/gpu.h"

#include <ATen/Context.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "base/places.h"
#include "ops/kernels/list.h"

namespace riata::gpu {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

int attribute(cudaDeviceAttr which) {
  int value = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, c10::cuda::current_device()));
  return value;
}

// PCIe carries no atomics between GPUs.
bool has_nvlink_to_all() {
  const int own = c10::cuda::current_device();
  for (int peer = 0; peer < c10::cuda::device_count(); ++peer) {
    if (peer == own) continue;
    int atomics = 0;
    C10_CUDA_CHECK(
        cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported, own, peer));
    if (atomics == 0) return false;
  }
  return c10::cuda::device_count() > 1;
}

}  // namespace

void launch(const kernels::Kernel& kernel, bool packs) {
  C10_CUDA_CHECK(static_cast<cudaError_t>(
      kernels::launch_on_stream(kernel, packs, c10::cuda::getCurrentCUDAStream().stream())));
}

int generation() { return attribute(cudaDevAttrComputeCapabilityMajor); }

Card card() {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, c10::cuda::current_device()));
  return {.name = properties.name,
          .major = properties.major,
          .minor = properties.minor,
          .multiprocessors = properties.multiProcessorCount,
          .clock = 1e3 * attribute(cudaDevAttrClockRate),
          .memory_clock = 1e3 * attribute(cudaDevAttrMemoryClockRate),
          .memory_bus_bits = properties.memoryBusWidth,
          .has_nvlink = has_nvlink_to_all()};
}

std::string versions() {
  int runtime = 0;
  int driver = 0;
  C10_CUDA_CHECK(cudaRuntimeGetVersion(&runtime));
  C10_CUDA_CHECK(cudaDriverGetVersion(&driver));
  return fmt::format(
      "CUDA {}.{}, a driver for {}.{}, {}", runtime / 1000, runtime % 1000 / 10, driver / 1000,
      driver % 1000 / 10,
      kWithCudnn ? fmt::format("cuDNN {}", at::Context::versionCuDNN()) : "built without cuDNN");
}

void expand_segments() {
  if (environment_variable("PYTORCH_ALLOC_CONF") || environment_variable("PYTORCH_CUDA_ALLOC_CONF"))
    return;
  c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
}

void limit_memory(double bytes) {
  const c10::DeviceIndex device = c10::cuda::current_device();
  const auto total = static_cast<double>(allocator::get()->getMemoryInfo(device).second);
  allocator::setMemoryFraction(std::clamp(bytes / total, 0.0, 1.0), device);
}

void* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  C10_CUDA_CHECK(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault));
  return memory;
}

// A deleter can't report a failure.
void free_pinned(void* memory) { static_cast<void>(cudaFreeHost(memory)); }

// These two return the ranges' depth.
void push_range(const std::string& name) { static_cast<void>(nvtxRangePushA(name.c_str())); }
void pop_range() { static_cast<void>(nvtxRangePop()); }

}  // namespace riata::gpu
