// Linear layers whose matmuls take 8-bit factors: E4M3 for weights and activations, and E5M2 for
// gradients. Each factor has one scale, from its own largest value. Sums are in fp32.
#pragma once

#include "ops/linear.h"

namespace riata {

// A matmul's depth must be a multiple of this, and so must a layer's inputs and outputs.
inline constexpr int64_t kFp8Depth = 16;
constexpr bool suits_fp8(int64_t inputs, int64_t outputs) {
  return inputs % kFp8Depth == 0 && outputs % kFp8Depth == 0;
}

// As `linear`, for bf16.
Value fp8_linear(const Context& context, const Value& input, const Linear& layer);

// A matrix whose values are `data` times `scale`, an fp32 scalar on the same device.
struct Fp8Matrix {
  at::Tensor data, scale;
};

enum class Fp8Layouts : uint8_t { kStraight, kTransposed, kBoth };
// The transpose's rows are filled up with zeros to a multiple of kFp8Depth.
struct Fp8Forms {
  Fp8Matrix straight, transposed;
};
Fp8Forms to_fp8(const at::Tensor& matrix, at::ScalarType format, Fp8Layouts layouts);

}  // namespace riata
