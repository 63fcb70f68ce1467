#pragma once

#include <string>

#include "base/build.h"

namespace riata {

// The NVIDIA GPUs that the driver shows this process. Works in a build without CUDA too.
int count_visible_gpus();

// These three exist only in a build with CUDA.
int count_usable_gpus();  // 0 if the driver is too old for LibTorch's CUDA
void use_gpu(int index);
std::string gpu_uuid(int index);

}  // namespace riata
