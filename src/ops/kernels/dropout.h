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

// out = residual + dropout(branch). Without a residual it is also dropout's own gradient.
template <typename T>
struct AddDropout {
  int64_t items;
  int width;
  const T* residual;  // may be null
  const T* branch;
  Dropout dropout;
  T* out;

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    const int64_t at = row * width;
    const Dropout::Row mask = dropout.row(row);
    const auto dropped = [&](int i) { return static_cast<float>(branch[at + i]) * mask(i); };
    if (residual == nullptr) {
      team.store(width, out + at, dropped);
    } else {
      team.store(width, out + at,
                 [&](int i) { return static_cast<float>(residual[at + i]) + dropped(i); });
    }
  }
};

}  // namespace riata::kernels
