#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// Dropout whose mask is a function of the token, the place in the model and the column. So it
// needs no storage, and doesn't depend on which rank or micro-batch has the token.
struct Dropout {
  const int64_t* token_keys = nullptr;  // one a row; null turns dropout off
  uint64_t site = 0;
  uint32_t threshold = 0;  // the rate, times 2^32
  float gain = 1;          // 1 / (1 - rate)

  struct Row {
    uint32_t low, high, threshold;
    float gain;

    // What to multiply a column by.
    RIATA_KERNEL float operator()(int column) const {
      if (threshold == 0) return gain;
      uint32_t x = static_cast<uint32_t>(column) * 0x9e3779b9U + low;
      x = (x ^ (x >> 16)) * 0x7feb352dU;
      x = (x ^ (x >> 15) ^ high) * 0x846ca68bU;
      return (x ^ (x >> 16)) < threshold ? 0.0F : gain;
    }
  };

  [[nodiscard]] RIATA_KERNEL Row row(int64_t index, uint64_t head = 0) const {
    if (token_keys == nullptr) return {0, 0, 0, 1};
    const uint64_t key =
        (static_cast<uint64_t>(token_keys[index]) ^ (site + head)) * 0xbf58476d1ce4e5b9U;
    return {static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32), threshold, gain};
  }
};

// sum = residual + dropout(branch). Without a residual it is also dropout's own gradient.
template <typename T>
struct AddDropout {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int width;
  const T* residual;  // may be null, or `sum` itself
  const T* branch;
  Dropout dropout;
  T* sum;

  [[nodiscard]] int span() const { return width; }
  [[nodiscard]] bool suits_packs() const {
    return width % kPack == 0 && start_packs(residual, branch, sum);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    add(row, team, out(sum + row * width));
  }

  template <typename Team, typename Row>
  RIATA_KERNEL void add(int64_t row, const Team& team, Out<Row> to) const {
    const int64_t at = row * width;
    const Dropout::Row mask = dropout.row(row);
    if (residual == nullptr) {
      team.each(width, [&](int i, float x, float& y) { y = x * mask(i); }, branch + at, to);
    } else {
      team.each(
          width, [&](int i, float base, float x, float& y) { y = base + x * mask(i); },
          residual + at, branch + at, to);
    }
  }
};

}  // namespace riata::kernels
