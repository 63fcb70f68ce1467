#pragma once

#include "ops/kernels/activation.h"

namespace riata::kernels {

// Each row's loss, times its weight. Unless `grad_scale` is 0, the row's logits become their own
// gradient, which is zero in the columns that pad it.
template <typename T>
struct CrossEntropy {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int vocabulary;
  int width;       // with the padding
  float soft_cap;  // 0 for none
  T* logits;
  const int64_t* labels;
  const float* weights;
  float grad_scale;
  float* losses;

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const { return width % kPack == 0 && start_packs(logits); }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    if (soft_cap > 0) return apply(row, team, [cap = soft_cap](float x) { return capped(x, cap); });
    apply(row, team, [](float x) { return Point{x, 1}; });
  }

  template <typename Team, typename Function>
  RIATA_KERNEL void apply(int64_t row, const Team& team, Function f) const {
    T* x = logits + row * width;
    const auto label = static_cast<int>(labels[row]);
    const float chosen = f(static_cast<float>(x[label])).value;
    const auto real = [f, n = vocabulary](int i, float logit) {
      return i < n ? f(logit).value : -INFINITY;
    };
    const Exponentials all = team.exponentials(width, real, x);
    team.once([&] { losses[row] = weights[row] * (logf(all.total) + (all.top - chosen)); });
    if (grad_scale == 0) return;
    const float scale = grad_scale * weights[row];
    const float share = scale / all.total;
    team.each(
        width,
        [&](int i, float& logit) {
          logit = (exponential(real(i, logit) - all.top) * share - (i == label ? scale : 0.0F)) *
                  f(logit).slope;
        },
        inout(x));
  }
};

}  // namespace riata::kernels
