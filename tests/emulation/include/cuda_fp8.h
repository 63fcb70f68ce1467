// CUDA's rounding to 8 bits, from the formats' definitions. The CPU's kernels use LibTorch's.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's names

enum __nv_saturation_t { __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline uint8_t __nv_cvt_float_to_fp8(float x, __nv_saturation_t /*saturation*/,
                                     __nv_fp8_interpretation_t format) {
  if (std::isnan(x)) return 0x7f;
  const int fraction_bits = format == __NV_E4M3 ? 3 : 2;
  const int least_exponent = format == __NV_E4M3 ? -6 : -14;
  const float magnitude = std::min(std::abs(x), format == __NV_E4M3 ? 448.0F : 57344.0F);
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  // A fraction that rounds up to the next power of two carries into the exponent.
  const auto steps = static_cast<int>(std::rint(std::ldexp(magnitude, fraction_bits - exponent)));
  return (std::signbit(x) ? 0x80 : 0) | (((exponent - least_exponent) << fraction_bits) + steps);
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
