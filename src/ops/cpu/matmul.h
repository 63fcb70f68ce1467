// The CPU's fp32 matmul, which fetches the next weights while it multiplies. It is kept for thin
// shapes: 1.33 times MKL's speed at LoRA's A matrices, and 0.95 to 1.07 at a block's (AMD EPYC).
#pragma once

#include <cstdint>

#include "ops/cpu/vectors.h"

namespace riata {

// One of the strides is 1.
struct Factor {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  [[nodiscard]] Factor transposed() const { return {data, column_stride, row_stride}; }
  [[nodiscard]] Factor from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// out = start + scale * a b. Each element is summed in one order, whatever the threads.
struct Matmul {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;  // at least 1
  Factor a, b;
  float* out = nullptr;
  int64_t out_stride = 0;
  // Zero if it has no data. It may be `out`, or with no row stride a bias. Its columns are
  // adjacent.
  Factor start;
  float scale = 1;
};

void matmul_on_cpu(const Matmul& whole, int lanes = widest_vectors());

}  // namespace riata
