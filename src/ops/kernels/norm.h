#pragma once

#include "ops/kernels/dropout.h"

namespace riata::kernels {

struct RowStatistics {
  float mean;
  float inverse_deviation;
};

// LayerNorm, or RMSNorm if there is no bias, of a sum that is made on the way.
template <typename T>
struct AddNorm {
  int64_t items;
  int width;
  AddDropout<T> add;  // writes `input`; skipped if it has no branch
  const T* input;
  const T* weight;
  const T* bias;
  float epsilon;
  T* out;
  RowStatistics* statistics;

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    if (add.branch != nullptr) add.run(row, team);
    const T* x = input + row * width;
    const auto count = static_cast<float>(width);
    const float mean =
        bias == nullptr ? 0
                        : team.sum(width, [&](int i) { return static_cast<float>(x[i]); }) / count;
    const auto centred = [&](int i) { return static_cast<float>(x[i]) - mean; };
    const float variance = team.sum(width, [&](int i) { return centred(i) * centred(i); }) / count;
    const float inverse = 1 / sqrtf(variance + epsilon);
    const auto scaled = [&](int i) { return centred(i) * inverse * static_cast<float>(weight[i]); };
    if (bias == nullptr) {
      team.store(width, out + row * width, scaled);
    } else {
      team.store(width, out + row * width,
                 [&](int i) { return scaled(i) + static_cast<float>(bias[i]); });
    }
    team.each(1, [&](int) { statistics[row] = {mean, inverse}; });
  }
};

// An item is a group of rows. It leaves its share of the weight's and the bias's gradients in
// `partials` [items, 2, width], so no atomic addition makes the result vary from run to run.
template <typename T>
struct NormBackward {
  static constexpr int kGroup = 16;

  int64_t items;
  int64_t rows;
  int width;
  bool centres;
  const T* input;
  const T* weight;
  const RowStatistics* statistics;
  const T* out_grad;
  const T* other_grad;  // what the input got from its other readers; may be null
  T* input_grad;
  float* partials;

  template <typename Team>
  RIATA_KERNEL void run(int64_t group, const Team& team) const {
    float* shares = partials + group * 2 * width;
    team.each(width, [&](int i) { shares[i] = shares[width + i] = 0; });
    for (int row = 0; row < block_size(group, kGroup, rows); ++row) {
      run_row(group * kGroup + row, shares, team);
    }
  }

  template <typename Team>
  RIATA_KERNEL void run_row(int64_t row, float* shares, const Team& team) const {
    const int64_t at = row * width;
    const float mean = statistics[row].mean;
    const float inverse = statistics[row].inverse_deviation;
    const auto count = static_cast<float>(width);
    const auto normed = [&](int i) { return (static_cast<float>(input[at + i]) - mean) * inverse; };
    const auto upstream = [&](int i) { return static_cast<float>(out_grad[at + i]); };
    const auto weighted = [&](int i) { return upstream(i) * static_cast<float>(weight[i]); };
    const float shift = centres ? team.sum(width, weighted) / count : 0;
    const float along = team.sum(width, [&](int i) { return weighted(i) * normed(i); }) / count;
    const auto grad = [&](int i) { return (weighted(i) - shift - normed(i) * along) * inverse; };
    if (other_grad == nullptr) {
      team.store(width, input_grad + at, grad);
    } else {
      team.store(width, input_grad + at,
                 [&](int i) { return grad(i) + static_cast<float>(other_grad[at + i]); });
    }
    team.each(width, [&](int i) {
      shares[i] += upstream(i) * normed(i);
      shares[width + i] += upstream(i);
    });
  }
};

}  // namespace riata::kernels
