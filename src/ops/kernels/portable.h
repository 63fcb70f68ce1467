// What kernels are written in, so that one source serves the CPU and CUDA.
//
// A kernel is a struct of pointers and sizes. `items` says how many independent pieces of work it
// has (rows, or blocks of a flat array), and `run(item, team)` does one. A team is the SIMD lanes
// of a core or the threads of a CUDA block, and shares out a loop over i in [0, n):
//
//   team.each(n, f)               calls f(i)
//   team.each_of_groups(g, n, f)  calls f(group, i), for groups too small to occupy a team
//   team.store(n, out, f)         sets out[i] = f(i)
//   team.sum(n, f)                gives every member the sum of f(i); team.max likewise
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

#ifdef __CUDACC__
RIATA_KERNEL float exponential(float x) { return __expf(x); }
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
#endif

RIATA_KERNEL float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

// The size of block `item` of an array that is cut into blocks.
RIATA_KERNEL int block_size(int64_t item, int block, int64_t total) {
  const int64_t left = total - item * block;
  return left < block ? static_cast<int>(left) : block;
}

}  // namespace riata::kernels
