#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// Turns the first `heads` heads of each row in place. Element i of a head pairs with i + half.
template <typename T>
struct Rotate {
  int64_t items;
  int64_t stride;
  int heads;
  int half;
  const float* turns;  // for each row, `half` cosines and then as many sines
  float direction;     // -1 turns back, which is also the gradient
  T* rows;

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    const float* turn = turns + row * 2 * half;
    team.each_of_groups(heads, half, [&](int head, int i) {
      T* x = rows + row * stride + int64_t{head} * 2 * half;
      const auto first = static_cast<float>(x[i]);
      const auto second = static_cast<float>(x[half + i]);
      const float sine = direction * turn[half + i];
      x[i] = static_cast<T>(first * turn[i] - second * sine);
      x[half + i] = static_cast<T>(second * turn[i] + first * sine);
    });
  }
};

}  // namespace riata::kernels
