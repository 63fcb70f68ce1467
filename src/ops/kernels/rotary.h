#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// Turns the first `heads` heads of each row in place. Element i of a head pairs with i + half,
// and any after the pairs stay as they are.
template <typename T>
struct Rotate {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int64_t stride;
  int heads;
  int head_size;
  int half;
  const float* cos_sin;  // for each row, `half` cosines and then as many sines
  float direction;       // -1 turns back, which is also the gradient
  T* rows;

  [[nodiscard]] int span() const { return heads * half; }
  [[nodiscard]] bool suits_packs() const {
    return half % kPack == 0 && head_size % kPack == 0 && stride % kPack == 0 &&
           start_packs(cos_sin, rows);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    const float* cosines = cos_sin + row * 2 * half;
    const auto turn = [&](int, float cosine, float forward_sine, float& a, float& b) {
      const float sine = direction * forward_sine;
      const float first = a;
      a = first * cosine - b * sine;
      b = b * cosine + first * sine;
    };
    team.split(heads, half, [&](int head, const auto& members) {
      T* x = rows + row * stride + int64_t{head} * head_size;
      members.each(half, turn, cosines, cosines + half, inout(x), inout(x + half));
    });
  }
};

}  // namespace riata::kernels
