#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// The last is gpt-oss's. It is always gated, and also bounds and shifts the other half.
enum class Activation : uint8_t { kRelu, kGelu, kGeluTanh, kSilu, kClampedSilu };
inline constexpr float kClampLimit = 7;

struct Point {
  float value;
  float slope;
};

RIATA_KERNEL Point relu(float x) { return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F}; }

RIATA_KERNEL Point silu(float x) {
  const float s = sigmoid(x);
  return {x * s, s + x * s * (1 - s)};
}

RIATA_KERNEL Point clamped_silu(float x) {
  constexpr float kSharpness = 1.702F;
  const Point at = silu(kSharpness * (x > kClampLimit ? kClampLimit : x));
  return {at.value * (1 / kSharpness), x > kClampLimit ? 0 : at.slope};
}

RIATA_KERNEL Point clamped_plus_one(float x) {
  const bool is_outside = fabsf(x) > kClampLimit;
  return {(is_outside ? copysignf(kClampLimit, x) : x) + 1, is_outside ? 0.0F : 1.0F};
}

struct Identity {
  RIATA_KERNEL Point operator()(float x) const { return {x, 1}; }
};

// (1 + tanh u) / 2 is the sigmoid of 2u.
RIATA_KERNEL Point gelu_tanh(float x) {
  constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
  constexpr float kCubic = kLinear * 0.044715F;
  const float s = sigmoid(x * (kLinear + kCubic * x * x));
  return {x * s, s + x * s * (1 - s) * (kLinear + 3 * kCubic * x * x)};
}

// The normal distribution's tail is from Abramowitz and Stegun 26.2.17, within 7.5e-8.
RIATA_KERNEL Point gelu(float x) {
  const float density = 0.3989422804F * exponential(-0.5F * x * x);
  const float t = reciprocal(1 + 0.2316419F * fabsf(x));
  const float tail =
      density * t *
      (0.319381530F +
       t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float below = x < 0 ? tail : 1 - tail;
  return {x * below, below + x * density};
}

// cap * tanh(x / cap). Near 0 the exponential's form would cancel, and a Pade approximant is exact.
RIATA_KERNEL Point capped(float x, float cap) {
  const float u = x * reciprocal(cap);
  const float square = u * u;
  const float near =
      u * (945 + square * (105 + square)) * reciprocal(945 + square * (420 + 15 * square));
  const float t = square < 0.5F ? near : 2 * sigmoid(2 * u) - 1;
  return {cap * t, 1 - t * t};
}

// f(input), or with `gated`, whose input rows are twice as wide, f(left half) * right half. Given
// `out_grad`, the result is the input's gradient instead.
template <typename T>
struct Activate {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int width;
  Activation function;
  bool gated;
  const T* input;
  const T* out_grad;
  T* result;

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const {
    return width % kPack == 0 && start_packs(input, out_grad, result);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    switch (function) {
      case Activation::kRelu:
        return apply(row, team, [](float x) { return relu(x); });
      case Activation::kGelu:
        return apply(row, team, [](float x) { return gelu(x); });
      case Activation::kGeluTanh:
        return apply(row, team, [](float x) { return gelu_tanh(x); });
      case Activation::kSilu:
        return apply(row, team, [](float x) { return silu(x); });
      case Activation::kClampedSilu:
        return apply(
            row, team, [](float x) { return clamped_silu(x); },
            [](float x) { return clamped_plus_one(x); });
    }
  }

  template <typename Team, typename Function, typename OfRight = Identity>
  RIATA_KERNEL void apply(int64_t row, const Team& team, Function f, OfRight g = {}) const {
    const int64_t narrow = row * width;
    const int64_t wide = gated ? 2 * narrow : narrow;
    const T* left = input + wide;
    if (out_grad == nullptr && !gated) {
      team.each(width, [&](int, float x, float& y) { y = f(x).value; }, left, out(result + narrow));
    } else if (out_grad == nullptr) {
      team.each(
          width, [&](int, float x, float right, float& y) { y = f(x).value * g(right).value; },
          left, left + width, out(result + narrow));
    } else if (!gated) {
      team.each(
          width, [&](int, float x, float upstream, float& grad) { grad = upstream * f(x).slope; },
          left, out_grad + narrow, out(result + wide));
    } else {
      team.each(
          width,
          [&](int, float x, float right, float upstream, float& left_grad, float& right_grad) {
            const Point at = f(x);
            const Point other = g(right);
            left_grad = upstream * other.value * at.slope;
            right_grad = upstream * at.value * other.slope;
          },
          left, left + width, out_grad + narrow, out(result + wide), out(result + wide + width));
    }
  }
};

}  // namespace riata::kernels
