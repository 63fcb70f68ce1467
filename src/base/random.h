#pragma once

#include <cstdint>

namespace riata {

// Randomness is a function of counters, such as (seed, step, example), and has no state to save.
// Resuming a stored run depends on these values, so they must never change.

// The SplitMix64 finaliser: a bijection that spreads each input bit over the output.
constexpr uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

template <typename... Counters>
constexpr uint64_t random_key(uint64_t seed, Counters... counters) {
  uint64_t key = scramble(seed);
  ((key = scramble(key ^ static_cast<uint64_t>(counters))), ...);
  return key;
}

// In [0, 1).
constexpr double to_uniform(uint64_t key) { return static_cast<double>(key >> 11) * 0x1p-53; }

// Where `index` lands in the shuffle of [0, size) that `key` picks, with no table of the order.
constexpr uint64_t shuffled(uint64_t index, uint64_t size, uint64_t key) {
  // A Feistel network permutes the next power of four; results past the end go round again.
  int half_bits = 1;
  while (half_bits < 32 && (uint64_t{1} << (2 * half_bits)) < size) ++half_bits;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    for (int round = 0; round < 8; ++round) {
      const uint64_t right = index & mask;
      index =
          (right << half_bits) | ((index >> half_bits) ^ (random_key(key, round, right) & mask));
    }
  } while (index >= size);
  return index;
}

}  // namespace riata
