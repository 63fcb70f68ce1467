#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

enum class Activation : uint8_t { kRelu, kGelu, kGeluTanh, kSilu };

struct Point {
  float value;
  float slope;
};

RIATA_KERNEL Point relu(float x) { return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F}; }

RIATA_KERNEL Point silu(float x) {
  const float s = sigmoid(x);
  return {x * s, s + x * s * (1 - s)};
}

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
  const float t = 1 / (1 + 0.2316419F * fabsf(x));
  const float tail =
      density * t *
      (0.319381530F +
       t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
  const float below = x < 0 ? tail : 1 - tail;
  return {x * below, below + x * density};
}

// out = f(input), or with `gated`, whose input rows are twice as wide, f(left half) * right half.
// Given `out_grad`, it writes the input's gradient instead.
template <typename T>
struct Activate {
  int64_t items;
  int width;
  Activation function;
  bool gated;
  const T* input;
  const T* out_grad;
  T* out;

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
    }
  }

  template <typename Team, typename Function>
  RIATA_KERNEL void apply(int64_t row, const Team& team, Function f) const {
    const int64_t narrow = row * width;
    const int64_t wide = gated ? 2 * narrow : narrow;
    const auto point = [&](int i) { return f(static_cast<float>(input[wide + i])); };
    const auto right = [&](int i) { return static_cast<float>(input[wide + width + i]); };
    const auto upstream = [&](int i) { return static_cast<float>(out_grad[narrow + i]); };
    if (out_grad == nullptr && !gated) {
      team.store(width, out + narrow, [&](int i) { return point(i).value; });
    } else if (out_grad == nullptr) {
      team.store(width, out + narrow, [&](int i) { return point(i).value * right(i); });
    } else if (!gated) {
      team.store(width, out + wide, [&](int i) { return upstream(i) * point(i).slope; });
    } else {
      team.each(width, [&](int i) {
        const Point at = point(i);
        const float grad = upstream(i);
        out[wide + i] = static_cast<T>(grad * right(i) * at.slope);
        out[wide + width + i] = static_cast<T>(grad * at.value);
      });
    }
  }
};

}  // namespace riata::kernels
