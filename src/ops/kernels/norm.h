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
  static constexpr int kPack = kPackOf<T>;
  static constexpr bool kHoldsRows = true;

  int64_t items;
  int width;
  AddDropout<T> input;  // if it has no branch, its sum is there already
  const T* weight;
  const T* bias;
  float epsilon;
  float offset;  // added to the weight
  T* normed;
  RowStatistics* statistics;

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const {
    return input.suits_packs() && start_packs(weight, bias, normed);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    auto x = team.hold(input.sum + row * width);
    if (input.branch == nullptr) {
      team.load(width, x);
    } else {
      input.add(row, team, out(x));
      team.store(width, x);
    }
    const auto count = static_cast<float>(width);
    const float mean =
        bias == nullptr ? 0 : team.sum(width, [](int, float v) { return v; }, x) / count;
    const float variance =
        team.sum(width, [&](int, float v) { return (v - mean) * (v - mean); }, x) / count;
    const float inverse = 1 / sqrtf(variance + epsilon);
    const auto scale = [&](int, float& y, float v, float gain, auto... shift) {
      y = (((v - mean) * inverse * (gain + offset)) + ... + shift);
    };
    if (bias == nullptr) {
      team.each(width, scale, out(normed + row * width), x, weight);
    } else {
      team.each(width, scale, out(normed + row * width), x, weight, bias);
    }
    team.once([&] { statistics[row] = {mean, inverse}; });
  }
};

// An item is a group of rows. It leaves its share of the weight's gradient, and of a bias's, in
// `partials` [items, 1 or 2, width], so no atomic addition makes the result vary from run to run.
template <typename T>
struct NormBackward {
  static constexpr int kPack = kPackOf<T>;
  static constexpr bool kHoldsRows = true;
  static constexpr int kGroup = 16;

  int64_t items;
  int64_t rows;
  int width;
  bool centres;  // and has a bias
  float offset;
  const T* input;
  const T* weight;
  const RowStatistics* statistics;
  const T* out_grad;
  const T* other_grad;  // what the input got from its other readers; may be null
  T* input_grad;
  float* partials;  // null if the weight is frozen

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const {
    return width % kPack == 0 &&
           start_packs(input, weight, out_grad, other_grad, input_grad, partials);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t group, const Team& team) const {
    const bool has_weight_share = partials != nullptr;
    const bool has_bias_share = has_weight_share && centres;
    float* shares = has_weight_share ? partials + group * (centres ? 2 : 1) * width : nullptr;
    auto of_weight = team.hold(shares);
    auto of_bias = team.hold(has_bias_share ? shares + width : nullptr);
    const auto zero = [](int, float& share) { share = 0; };
    if (has_weight_share) team.each(width, zero, out(of_weight));
    if (has_bias_share) team.each(width, zero, out(of_bias));
    const int64_t end = group * kGroup + block_size(group, kGroup, rows);
    for (int64_t row = group * kGroup; row < end; ++row) {
      auto x = team.hold(input + row * width);
      auto upstream = team.hold(out_grad + row * width);
      team.load(width, x);
      team.load(width, upstream);
      const RowStatistics of_row = statistics[row];
      const auto normed = [&](float v) { return (v - of_row.mean) * of_row.inverse_deviation; };
      if (has_weight_share) {
        team.each(
            width, [&](int, float& share, float g, float v) { share += g * normed(v); },
            inout(of_weight), upstream, x);
      }
      if (has_bias_share) {
        team.each(width, [](int, float& share, float g) { share += g; }, inout(of_bias), upstream);
      }
      write_input_grad(row, team, x, upstream, normed, of_row.inverse_deviation);
    }
    if (has_weight_share) team.store(width, of_weight);
    if (has_bias_share) team.store(width, of_bias);
  }

  template <typename Team, typename Row, typename Normed>
  RIATA_KERNEL void write_input_grad(int64_t row, const Team& team, const Row& x,
                                     const Row& upstream, Normed normed, float inverse) const {
    const auto mean_of = [&](auto f) {
      return team.sum(width, f, upstream, weight, x) / static_cast<float>(width);
    };
    const float shift =
        centres ? mean_of([&](int, float g, float w, float) { return g * (w + offset); }) : 0;
    const float along =
        mean_of([&](int, float g, float w, float v) { return g * (w + offset) * normed(v); });
    const auto write = [&](int, float& grad, float g, float w, float v, auto... other) {
      grad = (((g * (w + offset) - shift - normed(v) * along) * inverse) + ... + other);
    };
    const int64_t at = row * width;
    if (other_grad == nullptr) {
      team.each(width, write, out(input_grad + at), upstream, weight, x);
    } else {
      team.each(width, write, out(input_grad + at), upstream, weight, x, other_grad + at);
    }
  }
};

}  // namespace riata::kernels
