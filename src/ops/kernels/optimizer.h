#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

inline constexpr int kFlatBlock = 8192;

struct SumSquares {
  int64_t items;
  int64_t count;
  const float* values;
  double* sums;  // one a block

  template <typename Team>
  RIATA_KERNEL void run(int64_t block, const Team& team) const {
    const float* x = values + block * kFlatBlock;
    const float sum =
        team.sum(block_size(block, kFlatBlock, count), [&](int i) { return x[i] * x[i]; });
    team.each(1, [&](int) { sums[block] = sum; });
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
  int64_t items;
  int64_t count;
  int64_t decayed;  // the elements before this one decay
  AdamWFactors factors;
  const float* grads;
  float* master;
  float* mean;
  float* square;
  T* rounded;  // null if the model computes with `master` itself

  template <typename Team>
  RIATA_KERNEL void run(int64_t block, const Team& team) const {
    const int64_t at = block * kFlatBlock;
    const int size = block_size(block, kFlatBlock, count);
    const int decaying = decayed > at ? block_size(block, kFlatBlock, decayed) : 0;
    const AdamWFactors f = factors;
    const auto update = [&](int i) {
      const float grad = grads[at + i] * f.grad_scale;
      const float m = mean[at + i] + f.mean_rate * (grad - mean[at + i]);
      const float v = square[at + i] + f.square_rate * (grad * grad - square[at + i]);
      const float weight = master[at + i] * (i < decaying ? f.shrink : 1.0F) -
                           f.step_size * m / (sqrtf(v) * f.root_correction + f.epsilon);
      mean[at + i] = m;
      square[at + i] = v;
      master[at + i] = weight;
      return weight;
    };
    if (rounded == nullptr) {
      team.each(size, update);
    } else {
      team.store(size, rounded + at, update);
    }
  }
};

}  // namespace riata::kernels
