#pragma once

#include "ops/kernels/portable.h"

namespace riata::kernels {

// A block of weights is eight words of codes, the first in the lowest four bits, and then its
// largest magnitude as a float.
inline constexpr int kNf4Block = 64;
inline constexpr int kNf4Words = 9;

template <typename T>
struct DequantizeNf4 {
  static constexpr int kPack = kPackOf<T>;

  int64_t items;
  int64_t count;
  const float* blocks;
  const float* levels;  // what each code stands for
  T* values;

  [[nodiscard]] static int span() { return kFlatBlock; }
  [[nodiscard]] bool suits_packs() const { return start_packs(values); }

  template <typename Team>
  RIATA_KERNEL void run(int64_t item, const Team& team) const {
    const float* own = blocks + item * (kFlatBlock / kNf4Block * kNf4Words);
    team.each(
        block_size(item, kFlatBlock, count),
        [own, table = levels](int i, float& value) {
          const float* block = own + i / kNf4Block * kNf4Words;
          const uint32_t word = bits_of(block[i % kNf4Block / 8]);
          value = table[(word >> (i % 8 * 4)) & 15U] * block[kNf4Words - 1];
        },
        out(values + item * kFlatBlock));
  }
};

}  // namespace riata::kernels
