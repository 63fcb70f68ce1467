// The checksums in data.h5. Stored files record them, so none may ever change.
#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"

namespace riata {

// A sum over the elements and their places, so that ranks can each add up a part.
template <typename T>
uint64_t sum_of_hashes(std::span<const T> values, int64_t first_place) {
  uint64_t sum = 0;
  auto place = static_cast<uint64_t>(first_place);
  for (const T value : values) {
    sum += scramble(place++ * 0xd1342543de82ef95 + static_cast<uint64_t>(value));
  }
  return sum;
}

// An example's checksum is the sum of these two. Equal examples have equal ones.
inline uint64_t checksum_of_tokens(std::span<const int32_t> tokens, int64_t first_place = 0) {
  return sum_of_hashes(tokens, first_place + 1);
}
inline uint64_t checksum_of_bytes(std::span<const uint8_t> bytes) {
  return sum_of_hashes(bytes, int64_t{1} << 32);
}

}  // namespace riata
