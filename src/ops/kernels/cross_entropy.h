#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// Each row's loss, times its weight. Unless `grad_scale` is 0, the row's logits become their own
// gradient, which is zero in the columns that pad it.
template <typename T>
struct CrossEntropy {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int vocabulary;
  int width;  // with the padding
  T* logits;
  const int64_t* labels;
  const float* weights;
  float grad_scale;
  float* losses;

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const { return width % kPack == 0 && start_packs(logits); }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    T* x = logits + row * width;
    const auto label = static_cast<int>(labels[row]);
    const auto chosen = static_cast<float>(x[label]);
    const auto real = [n = vocabulary](int i, float logit) { return i < n ? logit : -INFINITY; };
    const Exponentials all = team.exponentials(width, real, x);
    team.once([&] { losses[row] = weights[row] * (logf(all.total) + (all.top - chosen)); });
    if (grad_scale == 0) return;
    const float scale = grad_scale * weights[row];
    const float share = scale / all.total;
    team.each(
        width,
        [&](int i, float& logit) {
          logit = exponential(real(i, logit) - all.top) * share - (i == label ? scale : 0.0F);
        },
        inout(x));
  }
};

}  // namespace riata::kernels
