#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAFunctions.h>

#include "comm/gpus.h"

namespace riata {

int count_usable_gpus() { return c10::cuda::device_count(); }

void use_gpu(int index) {
  // Forced, so that the context exists before NCCL or a kernel of ours needs it.
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(index), /*force=*/true);
}

std::string gpu_uuid(int index) {
  cudaDeviceProp properties{};
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
  return {properties.uuid.bytes, sizeof properties.uuid.bytes};
}

}  // namespace riata
