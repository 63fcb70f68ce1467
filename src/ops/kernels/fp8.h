// Rounds a bf16 matrix to 8 bits, in three launches: its largest magnitudes, a scale, the rounding.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>

#include <utility>

#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

#include "ops/kernels/pack.h"

namespace riata::kernels {

// The bits of an 8-bit float. LibTorch's types round in software on a GPU too.
template <typename Format>
struct Fp8 {
  uint8_t bits;

  Fp8() = default;
#ifdef __CUDACC__
  RIATA_KERNEL explicit Fp8(float x)
      : bits(__nv_cvt_float_to_fp8(
            x, __NV_SATFINITE, std::is_same_v<Format, c10::Float8_e5m2> ? __NV_E5M2 : __NV_E4M3)) {}
#else
  explicit Fp8(float x) : bits(Format(x).x) {}
#endif
};

struct LargestMagnitudes {
  static constexpr int kPack = kPackOf<c10::BFloat16>;

  int64_t items;
  int64_t count;
  const c10::BFloat16* values;
  float* largest;  // one a block; infinite if the block holds a NaN

  [[nodiscard]] static int span() { return kFlatBlock; }
  [[nodiscard]] bool suits_packs() const { return count % kPack == 0 && start_packs(values); }

  template <typename Team>
  RIATA_KERNEL void run(int64_t block, const Team& team) const {
    const float top = team.max(
        block_size(block, kFlatBlock, count),
        [](int, float x) { return fabsf(x) < INFINITY ? fabsf(x) : INFINITY; },
        values + block * kFlatBlock);
    team.once([&] { largest[block] = top; });
  }
};

// The least power of two that, divided into the values, brings them all within `limit`. Such a
// scale only shifts exponents, so other rows in a micro-batch change no row's rounding, except of
// values near zero. It is NaN unless all are finite, so that the step is skipped.
struct ChooseScale {
  static constexpr int kPack = 1;

  int64_t items;  // one
  int count;
  const float* largest;
  float limit;
  float* scale;

  [[nodiscard]] int span() const { return count; }
  [[nodiscard]] static bool suits_packs() { return false; }

  template <typename Team>
  RIATA_KERNEL void run(int64_t /*item*/, const Team& team) const {
    constexpr float kLeast = 0x1p-60F;  // the product of two scales must not underflow
    const float top = team.max(count, [](int, float x) { return x; }, largest);
    team.once([&] {
      int exponent = 0;
      const float fraction = frexpf(fmaxf(top / limit, kLeast), &exponent);
      *scale = top < INFINITY ? ldexpf(fraction == 0.5F ? 0.5F : 1.0F, exponent) : NAN;
    });
  }
};

// Writes values / scale as they lie, transposed, or both, since FP8 products take only factors
// whose depth is contiguous. An item is a tile, which a member takes kRows rows at a time. The
// order of the groups makes a warp's loads and stores fill whole sectors, in both directions.
template <typename Format>
struct Quantize {
  static constexpr int kPack = kPackOf<c10::BFloat16>;
  static constexpr int kRows = 8;
  static constexpr int kStrip = 32;  // columns
  static constexpr int kTileRows = 8 * kRows;
  static constexpr int kTileColumns = 8 * kStrip;

  int64_t items;
  int64_t rows;
  int64_t padded_rows;  // a multiple of kRows; the transpose has zeros there
  int width;
  const c10::BFloat16* values;
  const float* scale;
  Fp8<Format>* straight;    // [rows, width], or null
  Fp8<Format>* transposed;  // [width, padded_rows], or null

  [[nodiscard]] static int span() { return kTileRows / kRows * kTileColumns; }
  [[nodiscard]] bool suits_packs() const {
    return width % kPack == 0 && start_packs(values, straight);
  }

  template <typename Team>
  RIATA_KERNEL void run(int64_t tile, const Team& team) const {
    constexpr int kDown = kTileRows / kRows;
    const int across = (width + kTileColumns - 1) / kTileColumns;
    const float factor = 1 / *scale;
    team.split(kDown * kTileColumns / kStrip, kStrip, [&](int group, const auto& members) {
      const int64_t row = tile / across * kTileRows + group % kDown * kRows;
      const int column = static_cast<int>(tile % across) * kTileColumns + group / kDown * kStrip;
      if (row >= padded_rows || column >= width) return;
      round(members, row, column, factor, std::make_integer_sequence<int, kRows>());
    });
  }

  template <typename Members, int... kRow>
  RIATA_KERNEL void round(const Members& members, int64_t row, int column, float factor,
                          std::integer_sequence<int, kRow...> /*rows*/) const {
    const int n = block_size(column / kStrip, kStrip, width);
    const auto at = [&](int r) { return (row + r < rows ? row + r : rows - 1) * width + column; };
    if (transposed != nullptr) {
      const auto write_column = [&](int i, auto... x) {
        *reinterpret_cast<Pack<Fp8<Format>, kRows>*>(transposed + (column + i) * padded_rows +
                                                     row) = {
            {Fp8<Format>(row + kRow < rows ? x * factor : 0.0F)...}};
      };
      members.each(n, write_column, (values + at(kRow))...);
    }
    for (int r = 0; straight != nullptr && r < kRows && row + r < rows; ++r) {
      members.each(
          n, [&](int, float x, float& y) { y = x * factor; }, values + at(r),
          out(straight + at(r)));
    }
  }
};

}  // namespace riata::kernels
