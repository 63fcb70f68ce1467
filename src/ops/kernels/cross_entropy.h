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
    T* x = logits + row * width;
    const auto label = static_cast<int>(labels[row]);
    const auto plain = static_cast<float>(x[label]);
    const float chosen = soft_cap > 0 ? capped(plain, soft_cap).value : plain;
    const float weight = weights[row];
    const auto apply = [&](auto f) {
      const auto real = [f, n = vocabulary](int i, float logit) {
        return i < n ? f(logit).value : -INFINITY;
      };
      const Exponentials all = team.exponentials(width, real, x);
      team.once([&] { losses[row] = weight * (logf(all.total) + (all.top - chosen)); });
      if (grad_scale == 0) return;
      const float scale = grad_scale * weight;
      const float share = scale / all.total;
      team.each(
          width,
          [&](int i, float& logit) {
            logit = (exponential(real(i, logit) - all.top) * share - (i == label ? scale : 0.0F)) *
                    f(logit).slope;
          },
          inout(x));
    };
    if (soft_cap > 0) return apply([cap = soft_cap](float logit) { return capped(logit, cap); });
    apply([](float logit) { return Point{logit, 1}; });
  }
};

}  // namespace riata::kernels
