// A short causal convolution of each column on its own, which starts afresh with each example.
#pragma once

#include "ops/kernels/activation.h"

namespace riata::kernels {

inline constexpr int kTaps = 4;

// A row near the one in hand. If that is of another example, the row in hand stands in for it.
template <typename T>
struct Neighbour {
  const T* row;
  float counts;  // 1 or 0
};

// SiLU of the convolution. Given `out_grad`, the result is the gradient of SiLU's input instead.
template <typename T>
struct Convolve {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int width;
  const int64_t* positions;
  const T* taps;  // [kTaps, width], by how far back they reach
  const T* input;
  const T* out_grad;
  T* result;

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const {
    return width % kPack == 0 && start_packs(taps, input, out_grad, result);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    const int64_t position = positions[row];
    const auto back = [&](int by) {
      const bool is_inside = position >= by;
      return Neighbour<T>{input + (is_inside ? row - by : row) * width, is_inside ? 1.0F : 0.0F};
    };
    const Neighbour<T> one = back(1), two = back(2), three = back(3);
    const auto convolve = [&](int, float& y, float w0, float w1, float w2, float w3, float x0,
                              float x1, float x2, float x3, auto... upstream) {
      const Point at =
          silu(w0 * x0 + one.counts * w1 * x1 + two.counts * w2 * x2 + three.counts * w3 * x3);
      y = sizeof...(upstream) == 0 ? at.value : (at.slope * ... * upstream);
    };
    const auto over_row = [&](auto... upstream) {
      team.each(width, convolve, out(result + row * width), taps, taps + width, taps + 2 * width,
                taps + 3 * width, input + row * width, one.row, two.row, three.row, upstream...);
    };
    out_grad == nullptr ? over_row() : over_row(out_grad + row * width);
  }
};

// An item is a group of rows. It adds its share of the taps' gradient to `partials`, which is
// [items, kTaps, width].
template <typename T>
struct ConvolveBackward {
  static constexpr int kPack = kPackOf<T>;
  static constexpr int kGroup = 32;

  int64_t items;
  int64_t rows;
  int width;
  const int64_t* positions;
  const T* taps;
  const T* input;
  const T* sum_grad;  // that of SiLU's input
  T* input_grad;
  float* partials;  // null if the taps are frozen

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const {
    return width % kPack == 0 && start_packs(taps, input, sum_grad, input_grad, partials);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t group, const Team& team) const {
    const int64_t end = group * kGroup + block_size(group, kGroup, rows);
    for (int64_t row = group * kGroup; row < end; ++row) {
      const auto ahead = [&](int by) {
        const bool is_inside = row + by < rows && positions[row + by] >= by;
        return Neighbour<T>{sum_grad + (is_inside ? row + by : row) * width,
                            is_inside ? 1.0F : 0.0F};
      };
      const Neighbour<T> one = ahead(1), two = ahead(2), three = ahead(3);
      team.each(
          width,
          [&](int, float& grad, float w0, float w1, float w2, float w3, float g0, float g1,
              float g2, float g3) {
            grad = w0 * g0 + one.counts * w1 * g1 + two.counts * w2 * g2 + three.counts * w3 * g3;
          },
          out(input_grad + row * width), taps, taps + width, taps + 2 * width, taps + 3 * width,
          sum_grad + row * width, one.row, two.row, three.row);
      for (int tap = 0; partials != nullptr && tap < kTaps; ++tap) {
        const Neighbour<T> reader = ahead(tap);
        team.each(
            width, [&](int, float& share, float x, float g) { share += reader.counts * x * g; },
            inout(partials + (group * kTaps + tap) * width), input + row * width, reader.row);
      }
    }
  }
};

}  // namespace riata::kernels
