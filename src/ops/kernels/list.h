#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <variant>

#include "ops/kernels/activation.h"
#include "ops/kernels/convolution.h"
#include "ops/kernels/cross_entropy.h"
#include "ops/kernels/fp8.h"
#include "ops/kernels/nf4.h"
#include "ops/kernels/norm.h"
#include "ops/kernels/optimizer.h"
#include "ops/kernels/rotary.h"
#include "ops/kernels/softmax.h"

namespace riata::kernels {

template <template <typename> typename... Typed>
using AnyOf = std::variant<SumSquares, LargestMagnitudes, ChooseScale, Quantize<c10::Float8_e4m3fn>,
                           Quantize<c10::Float8_e5m2>, Typed<float>..., Typed<c10::BFloat16>...,
                           Typed<c10::Half>...>;

// Any kernel. Each device's launcher compiles them all.
struct Kernel {
  AnyOf<AddDropout, AddNorm, NormBackward, Activate, Rotate, Convolve, ConvolveBackward,
        CrossEntropy, AdamW, DequantizeNf4>
      chosen;

  [[nodiscard]] bool suits_packs() const {
    return std::visit([](const auto& kernel) { return kernel.suits_packs(); }, chosen);
  }
};

void launch_on_cpu(const Kernel& kernel);
// On the calling thread alone.
void run_on_cpu(const AttentionSoftmax& kernel);
// `stream` is a cudaStream_t. Returns the launch's cudaError_t. With `packs`, which the kernel must
// suit, a thread moves 16 bytes at a time.
int launch_on_stream(const Kernel& kernel, bool packs, void* stream);

}  // namespace riata::kernels
