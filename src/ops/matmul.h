#pragma once

#include <ATen/core/Tensor.h>

namespace riata {

// out = start + scale * a b. `start` is undefined, a bias, or `out` itself. `out` may be fp32 while
// the factors have 16 bits.
void matmul(at::Tensor out, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start = {},
            double scale = 1);

}  // namespace riata
