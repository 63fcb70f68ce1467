// bitsandbytes' NF4: four bits a weight, and a scale for each 64.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "ops/kernels/nf4.h"

namespace riata {

using kernels::kNf4Block;
using kernels::kNf4Words;

// Of whole blocks. The result is only stored and moved as fp32, so that any collective takes it.
void quantize_nf4(std::span<const float> values, std::span<float> blocks);

// Flat, on the device of `blocks`.
at::Tensor dequantize_nf4(const at::Tensor& blocks, at::ScalarType type);

}  // namespace riata
