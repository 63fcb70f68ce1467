// A panel of b is copied so that it stays in the second-level cache. Every few rows of a then pass
// over it, with a tile of the result in registers.

#include "ops/cpu/matmul.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/numbers.h"

namespace riata {
namespace {

constexpr int kTileRows = 6;
constexpr int64_t kPanelDepth = 384;
constexpr int64_t kPanelColumns = 256;
constexpr int64_t kRowsTransposed = 256 * kTileRows;  // of a, at once
constexpr int64_t kLine = 16;                         // floats in a cache line
constexpr int64_t kStepsALine = 8;  // of the depth, for each line that is fetched ahead
// A line more than the depth keeps the rows of a tile in different cache sets.
constexpr int64_t kTransposedStride = kPanelDepth + kLine;

// The rows of a matrix that will be needed soon, to ask for a cache line at a time.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(Factor matrix, int64_t rows, int64_t columns) {
    if (matrix.column_stride != 1) {
      matrix = matrix.transposed();
      std::swap(rows, columns);
    }
    row_ = matrix.data;
    stride_ = matrix.row_stride;
    rows_left_ = rows;
    columns_ = columns;
  }

  void fetch_line() {
    if (rows_left_ <= 0) return;
    __builtin_prefetch(row_ + column_, 0, 2);
    column_ += kLine;
    if (column_ < columns_) return;
    column_ = 0;
    if (--rows_left_ > 0) row_ += stride_;
  }

 private:
  const float* row_ = nullptr;
  int64_t stride_ = 0;
  int64_t rows_left_ = 0;
  int64_t columns_ = 0;
  int64_t column_ = 0;
};

// At most so many rows and columns of a matmul.
Matmul part_of(Matmul p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  p.rows = std::min(rows, p.rows - row);
  p.columns = std::min(columns, p.columns - column);
  p.a = p.a.from(row, 0);
  p.b = p.b.from(0, column);
  p.out += row * p.out_stride + column;
  if (p.start.data != nullptr) p.start = p.start.from(row, column);
  return p;
}

template <int Lanes>
struct Simd {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores a dependent vector size in an alias.
  typedef float Vector __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));
  // A tile takes three quarters of the registers, of which AVX2 has 16 and the others 32.
  static constexpr int kVectors = Lanes == 8 ? 2 : 4;
  static constexpr int64_t kStrip = int64_t{kVectors} * Lanes;  // a tile's columns

  static const Vector& at(const float* place) { return *reinterpret_cast<const Vector*>(place); }
  static Vector& at(float* place) { return *reinterpret_cast<Vector*>(place); }

  // In an unrolled loop GCC picks the form of this instruction that overwrites a factor, and then
  // has to move the sums between registers. Only an optimised build inlines it where it is legal.
  static void add_product(Vector& sum, const Vector& x, const Vector& y) {
#if defined(__x86_64__) && defined(__OPTIMIZE__) && !defined(__clang__)
    if constexpr (Lanes >= 8) {
      asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(y));
      return;
    }
#endif
    sum += x * y;
  }

  // Interleaving the first half of the rows with the second, log2(Lanes) times, transposes them.
  template <int... Lane>
  static void transpose_square(const float* from, int64_t from_stride, float* to, int64_t to_stride,
                               std::integer_sequence<int, Lane...> /*lanes*/) {
    Vector rows[Lanes] = {at(from + Lane * from_stride)...};
#pragma GCC unroll 4
    for (int round = 1; round < Lanes; round *= 2) {
      const Vector old[Lanes] = {rows[Lane]...};
#pragma GCC unroll 8
      for (int i = 0; i < Lanes / 2; ++i) {
        const Vector& x = old[i];
        const Vector& y = old[i + Lanes / 2];
        rows[2 * i] = __builtin_shufflevector(x, y, (Lane / 2 + Lane % 2 * Lanes)...);
        rows[2 * i + 1] = __builtin_shufflevector(x, y, ((Lane + Lanes) / 2 + Lane % 2 * Lanes)...);
      }
    }
    ((at(to + Lane * to_stride) = rows[Lane]), ...);
  }

  // Into rows of adjacent elements.
  static void copy(const Factor& from, int64_t rows, int64_t columns, float* to, int64_t stride) {
    const bool transposes = from.column_stride != 1;
    const int64_t whole_rows = transposes ? rows / Lanes * Lanes : rows;
    const int64_t whole_columns = columns / Lanes * Lanes;
    if (transposes) {
      for (int64_t column = 0; column < whole_columns; column += Lanes) {
        for (int64_t row = 0; row < whole_rows; row += Lanes) {
          transpose_square(from.from(row, column).data, from.column_stride,
                           to + row * stride + column, stride,
                           std::make_integer_sequence<int, Lanes>());
        }
      }
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < whole_columns; column += Lanes) {
          at(to + row * stride + column) = at(from.from(row, column).data);
        }
      }
    }
    for (int64_t row = whole_columns < columns ? 0 : whole_rows; row < rows; ++row) {
      for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
        to[row * stride + column] = *from.from(row, column).data;
      }
    }
  }

  // At most kTileRows rows of `p`, and the columns that fill `Vectors`. Its b is a copied strip.
  template <int Vectors>
  static void tile(const Matmul& p, Lookahead& next_panel) {
    // Rows past the last repeat it, and aren't stored.
    const float* a[kTileRows];
    Vector sums[kTileRows][Vectors] = {};
#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
      a[i] = p.a.data + std::min<int64_t>(i, p.rows - 1) * p.a.row_stride;
    }
    const auto add_step = [&](int64_t k) {
      Vector b[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) b[j] = at(p.b.data + k * kStrip + j * Lanes);
#pragma GCC unroll 6
      for (int i = 0; i < kTileRows; ++i) {
        const Vector repeated = a[i][k] - Vector{};
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) add_product(sums[i][j], b[j], repeated);
      }
    };
    Lookahead out({p.out, p.out_stride}, p.rows, p.columns);
    int64_t k = 0;
    for (; k + kStepsALine <= p.depth; k += kStepsALine) {
      out.fetch_line();
      next_panel.fetch_line();
      // Where a core's other thread is busy too, every instruction costs time, a loop's included.
#pragma GCC unroll 8
      for (int step = 0; step < kStepsALine; ++step) add_step(k + step);
    }
    for (; k < p.depth; ++k) add_step(k);

#pragma GCC unroll 6
    for (int i = 0; i < kTileRows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) {
        if (i < p.rows) store(p, i, j * Lanes, sums[i][j] * p.scale);
      }
    }
  }

  static void store(const Matmul& p, int64_t row, int64_t column, const Vector& sum) {
    float* out = p.out + row * p.out_stride + column;
    const float* start =
        p.start.data != nullptr ? p.start.data + row * p.start.row_stride + column : nullptr;
    if (column + Lanes <= p.columns) {
      at(out) = start != nullptr ? at(start) + sum : sum;
      return;
    }
    std::array<float, Lanes> lanes;
    at(lanes.data()) = sum;
    for (int64_t i = 0; i < p.columns - column; ++i) {
      out[i] = start != nullptr ? start[i] + lanes[i] : lanes[i];
    }
  }

  template <int Vectors = kVectors>
  static void narrowest_tile(const Matmul& p, Lookahead& next_panel) {
    if constexpr (Vectors > 1) {
      if (p.columns <= (Vectors - 1) * Lanes) return narrowest_tile<Vectors - 1>(p, next_panel);
    }
    tile<Vectors>(p, next_panel);
  }

  static void multiply_panel(const Matmul& p, float* strips, Lookahead next_panel) {
    for (int64_t column = 0; column < p.columns; column += kStrip) {
      float* strip = strips + column * p.depth;
      const int64_t columns = std::min(kStrip, p.columns - column);
      if (columns % Lanes != 0) std::fill_n(strip, kStrip * p.depth, 0.0F);
      copy(p.b.from(0, column), p.depth, columns, strip, kStrip);
    }
    for (int64_t row = 0; row < p.rows; row += kTileRows) {
      for (int64_t column = 0; column < p.columns; column += kStrip) {
        Matmul part = part_of(p, row, kTileRows, column, kStrip);
        part.b.data = strips + column * p.depth;
        narrowest_tile(part, next_panel);
      }
    }
  }

  static void matmul(const Matmul& whole, float* strips, float* transposed) {
    const bool transposes = whole.a.column_stride != 1;
    const int64_t depth =
        round_up(divide_up(whole.depth, divide_up(whole.depth, kPanelDepth)), kLine);
    for (int64_t row = 0; row < whole.rows; row += kRowsTransposed) {
      for (int64_t k = 0; k < whole.depth; k += depth) {
        Matmul p = part_of(whole, row, kRowsTransposed, 0, whole.columns);
        p.depth = std::min(depth, whole.depth - k);
        p.a = p.a.from(0, k);
        p.b = p.b.from(k, 0);
        if (k > 0) p.start = {p.out, p.out_stride};
        if (transposes) {
          copy(p.a, p.rows, p.depth, transposed, kTransposedStride);
          p.a = {transposed, kTransposedStride};
        }
        for (int64_t column = 0; column < p.columns; column += kPanelColumns) {
          const int64_t after = column + kPanelColumns;
          const bool wraps = after >= p.columns;
          const int64_t next_k = wraps ? k + p.depth : k;
          const int64_t next_column = wraps ? 0 : after;
          multiply_panel(part_of(p, 0, p.rows, column, kPanelColumns), strips,
                         {whole.b.from(next_k, next_column), std::min(depth, whole.depth - next_k),
                          std::min(kPanelColumns, p.columns - next_column)});
        }
      }
    }
  }
};

float* floats(const c10::DataPtr& memory) { return static_cast<float*>(memory.get()); }

void matmul_on_this_thread(const Matmul& whole, int lanes) {
  const auto room = [](int64_t count) {
    return c10::GetCPUAllocator()->allocate(static_cast<size_t>(count) * sizeof(float));
  };
  thread_local const c10::DataPtr strips = room(kPanelDepth * kPanelColumns);
  thread_local const c10::DataPtr transposed = room(kRowsTransposed * kTransposedStride);
  with_vectors(lanes, [whole, panel = floats(strips), rows = floats(transposed)]<int Lanes>() {
    Simd<Lanes>::matmul(whole, panel, rows);
  });
}

}  // namespace

void matmul_on_cpu(const Matmul& whole, int lanes) {
  constexpr int64_t kLeastWorkOfAThread = 1 << 20;
  constexpr int64_t kFewestColumns = 128;
  const int64_t threads =
      std::min<int64_t>(at::in_parallel_region() ? 1 : at::get_num_threads(),
                        whole.rows * whole.columns * whole.depth / kLeastWorkOfAThread);
  if (threads <= 1) return matmul_on_this_thread(whole, lanes);
  // Threads that share columns each copy them, so rows are shared out only when columns run short.
  const int64_t columns = round_up(divide_up(whole.columns, threads), kFewestColumns);
  const int64_t across = divide_up(whole.columns, columns);
  const int64_t rows = round_up(divide_up(whole.rows, threads / across), kTileRows);
  at::parallel_for(0, across * divide_up(whole.rows, rows), 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      matmul_on_this_thread(
          part_of(whole, part / across * rows, rows, part % across * columns, columns), lanes);
    }
  });
}

}  // namespace riata
