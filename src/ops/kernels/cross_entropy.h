#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// Each row's loss. Unless `grad_scale` is 0, the row's logits become their own gradient.
template <typename T>
struct CrossEntropy {
  int64_t items;
  int width;
  int64_t stride;
  T* logits;
  const int64_t* labels;
  float grad_scale;
  float* losses;

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    T* x = logits + row * stride;
    const auto label = static_cast<int>(labels[row]);
    const auto logit = [&](int i) { return static_cast<float>(x[i]); };
    const float chosen = logit(label);
    const float top = team.max(width, logit);
    const auto weight = [&](int i) { return exponential(logit(i) - top); };
    const float total = team.sum(width, weight);
    team.each(1, [&](int) { losses[row] = logf(total) + (top - chosen); });
    if (grad_scale == 0) return;
    const float scale = grad_scale;
    const float share = scale / total;
    team.store(width, x, [&](int i) { return weight(i) * share - (i == label ? scale : 0.0F); });
  }
};

}  // namespace riata::kernels
