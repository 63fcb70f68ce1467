
#include <algorithm>
#include <array>

#include "base/clock.h"
#include "ops/cpu/vectors.h"

namespace riata {
namespace {

constexpr int kTries = 40;  // so that one is undisturbed
constexpr int kRounds = 4096;
constexpr int kChains = 12;  // enough to keep every unit busy, and all in registers

template <int Lanes>
struct Chain {
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  Vector value;
};

}  // namespace

double measure_core_flops() {
  const int lanes = widest_vectors();
  double shortest = 1;
  // Volatile, so that the work is neither foreseen nor left out.
  volatile float seed = 0.5F;
  for (int i = 0; i < kTries; ++i) {
    const auto start = Clock::now();
    with_vectors(lanes, [&]<int Lanes>() {
      const float factor = seed;
      std::array<Chain<Lanes>, kChains> chains{};
      for (Chain<Lanes>& chain : chains) chain.value += seed;
      for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll kChains
        for (Chain<Lanes>& chain : chains) chain.value = chain.value * factor + factor;
      }
      for (const Chain<Lanes>& chain : chains) seed = chain.value[Lanes - 1] / 2;
    });
    shortest = std::min(shortest, seconds_since(start));
  }
  return 2.0 * kRounds * kChains * lanes / shortest;
}

}  // namespace riata
