#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

struct SumSquares {
  static constexpr int kPack = kPackOf<float>;

  int64_t items;
  int64_t count;
  const float* values;
  double* sums;  // one a block

  [[nodiscard]] static int span() { return kFlatBlock; }
  [[nodiscard]] bool suits_packs() const { return count % kPack == 0 && start_packs(values); }

  template <typename Team>
  RIATA_KERNEL void run(int64_t block, const Team& team) const {
    const float sum = team.sum(
        block_size(block, kFlatBlock, count), [](int, float x) { return x * x; },
        values + block * kFlatBlock);
    team.once([&] { sums[block] = sum; });
  }
};

// The factors of one AdamW update, worked out in double precision on the host.
struct AdamWFactors {
  float grad_scale;  // undoes the loss scale, and clips
  float mean_rate;   // 1 - beta1
  float square_rate;
  float step_size;        // the learning rate over the mean's bias correction
  float root_correction;  // 1 / sqrt(the square's bias correction)
  float epsilon;
  float shrink;  // 1 - learning rate * weight decay
};

// Unscales, clips, updates and rounds to the compute type in one pass over memory.
template <typename T>
struct AdamW {
  static constexpr int kPack = kPackOf<float>;

  int64_t items;
  int64_t count;
  int64_t decayed;  // the elements before this one decay
  AdamWFactors factors;
  const float* grads;
  float* master;
  float* mean;
  float* square;
  T* rounded;  // null if the model computes with `master` itself

  [[nodiscard]] static int span() { return kFlatBlock; }
  [[nodiscard]] bool suits_packs() const {
    return count % kPack == 0 && start_packs(grads, master, mean, square, rounded);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t block, const Team& team) const {
    const int64_t at = block * kFlatBlock;
    const int size = block_size(block, kFlatBlock, count);
    const int decaying = decayed > at ? block_size(block, kFlatBlock, decayed) : 0;
    const AdamWFactors f = factors;
    const auto update = [&](int i, float raw, float& m, float& v, float& weight, auto&... copy) {
      const float grad = raw * f.grad_scale;
      m += f.mean_rate * (grad - m);
      v += f.square_rate * (grad * grad - v);
      weight = weight * (i < decaying ? f.shrink : 1.0F) -
               f.step_size * m / (sqrtf(v) * f.root_correction + f.epsilon);
      ((copy = weight), ...);
    };
    const auto update_and_write = [&](auto... copy) {
      team.each(size, update, grads + at, inout(mean + at), inout(square + at), inout(master + at),
                copy...);
    };
    if (rounded == nullptr) {
      update_and_write();
    } else {
      update_and_write(out(rounded + at));
    }
  }
};

}  // namespace riata::kernels
