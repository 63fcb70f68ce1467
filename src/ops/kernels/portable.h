// What kernels are written in, so that one source serves the CPU and CUDA.
//
// A kernel is a struct of pointers and sizes. `items` says how many independent pieces of work it
// has (rows, or blocks of a flat array), and `run(item, team)` does one. A team is the SIMD lanes
// of a core or the threads of a CUDA block, and shares out a loop over i in [0, n):
//
//   team.each(n, f, a, out(b), inout(c))  calls f(i, a[i], b[i], c[i]), with elements as floats
//   team.sum(n, f, ...)                   gives every member the sum of f; team.max likewise
//   team.exponentials(n, f, ...)          both at once: the largest f, and the sum of e^(f - that)
//   team.split(groups, n, f)              calls f(group, members), who can only loop `each` to n
//   team.once(f)                          calls f() on one member
//
// The team does the loads and stores, so a GPU thread can move a pack of 16 bytes at a time. For
// that a kernel gives `kPack`, the elements in a pack; `span()`, the length of its loops; and
// `suits_packs()`, whether every loop's length and start allow them.
//
// `team.hold(pointer)` is a row that stands in for the pointer. A GPU keeps it in registers, which
// `team.load` fills and `team.store` writes back. Elsewhere it is the memory itself.
//
// Element i always goes to the same member, which may so read back what it wrote. Anything that
// another member will overwrite must be read before a sum or max, which are barriers.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define RIATA_KERNEL __device__ __forceinline__
#else
#define RIATA_KERNEL inline
#endif

namespace riata::kernels {

inline constexpr int kPackBytes = 16;
template <typename T>
inline constexpr int kPackOf = kPackBytes / sizeof(T);

// Null pointers pass.
template <typename... T>
bool start_packs(const T*... pointers) {
  return ((reinterpret_cast<uintptr_t>(pointers) % kPackBytes == 0) && ...);
}

template <typename Row>
struct Out {
  Row* row;
};
template <typename Row>
struct InOut {
  Row* row;
};
// Each takes a pointer, or the result of `hold`.
template <typename T>
RIATA_KERNEL Out<T> out(T* row) {
  return {row};
}
template <typename T>
RIATA_KERNEL InOut<T> inout(T* row) {
  return {row};
}

struct Exponentials {
  float top;
  float total;
};

#ifdef __CUDACC__
RIATA_KERNEL float exponential(float x) { return __expf(x); }
// An exact division would cost more than the memory traffic around it.
RIATA_KERNEL float reciprocal(float x) { return __fdividef(1, x); }
RIATA_KERNEL uint32_t bits_of(float x) { return __float_as_uint(x); }
#else
// Within 3e-7 of std::exp, which compilers don't vectorise: 2^n times a series in the remainder.
inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves a whole number in the low bits
  const float bounded = x > 88.0F ? 88.0F : x;
  const float shifted = bounded * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = (bounded - n * 0.693359375F) + n * 2.12194440e-4F;  // ln 2, in two parts
  const float series =
      1 + r * (1 + r * (1.0F / 2 +
                        r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  return x < -87.0F ? 0.0F : series * power;
}
inline float reciprocal(float x) { return 1 / x; }
inline uint32_t bits_of(float x) { return std::bit_cast<uint32_t>(x); }
#endif

RIATA_KERNEL float sigmoid(float x) { return reciprocal(1 + exponential(-x)); }

inline constexpr int kFlatBlock = 8192;

// The size of block `item` of an array that is cut into blocks.
RIATA_KERNEL int block_size(int64_t item, int block, int64_t total) {
  const int64_t left = total - item * block;
  return left < block ? static_cast<int>(left) : block;
}

}  // namespace riata::kernels
