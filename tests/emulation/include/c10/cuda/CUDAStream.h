#pragma once

#include <c10/core/Stream.h>

namespace c10::cuda {

// To the stand-in for NCCL, a stream is its number.
using CUDAStream = c10::Stream;

}  // namespace c10::cuda
