#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <variant>

#include "ops/kernels/activation.h"
#include "ops/kernels/cross_entropy.h"
#include "ops/kernels/norm.h"
#include "ops/kernels/optimizer.h"
#include "ops/kernels/rotary.h"
#include "ops/kernels/softmax.h"

namespace riata::kernels {

template <template <typename> typename... Typed>
using AnyOf = std::variant<SumSquares, AttentionSoftmax, Typed<float>..., Typed<c10::BFloat16>...,
                           Typed<c10::Half>...>;

// Every kernel. Each device's launcher compiles them all.
using Kernel = AnyOf<AddDropout, AddNorm, NormBackward, Activate, Rotate, CrossEntropy, AdamW>;

void launch_on_cpu(const Kernel& kernel);
// `stream` is a cudaStream_t. Returns the launch's cudaError_t.
int launch_on_stream(const Kernel& kernel, void* stream);

}  // namespace riata::kernels
