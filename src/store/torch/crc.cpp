#include "store/torch/crc.h"

#include <zlib.h>

#include <algorithm>
#include <array>

namespace riata {
namespace {

// y^300 + y^155 + y^117 + y^89 + 1 is a multiple of the CRC's polynomial when y is a shift by 16
// bytes. So a byte can be cancelled by XORing it into the four bytes this far after it.
constexpr size_t kUnit = 16;
constexpr size_t kReach = 300 * kUnit;
constexpr std::array<size_t, 4> kDistances{145 * kUnit, 183 * kUnit, 211 * kUnit, kReach};

uint32_t zlib_crc(uint32_t crc, std::span<const std::byte> bytes) {
  const void* data = bytes.data();
  return static_cast<uint32_t>(crc32_z(crc, static_cast<const Bytef*>(data), bytes.size()));
}

}  // namespace

// zlib alone is slower than a disk. This cancels all but the last kReach bytes, in loops that any
// processor vectorises, and leaves only those to zlib.
uint32_t extend_crc(uint32_t crc, std::span<std::byte> bytes) {
  if (bytes.empty()) return crc;
  if (bytes.size() < 2 * kReach) return zlib_crc(crc, bytes);
  std::byte* const data = bytes.data();
  const size_t cancelled = bytes.size() - kReach;
  for (size_t i = 0; i < sizeof crc; ++i) data[i] ^= static_cast<std::byte>(~crc >> (8 * i));

  // Near either end, only some of a byte's four sources are among the cancelled ones.
  const auto fold_edge = [&](size_t begin) {
    for (size_t block = begin; block < begin + kReach; block += kDistances[0]) {
      const size_t block_end = std::min(block + kDistances[0], begin + kReach);
      for (const size_t distance : kDistances) {
        const size_t end = std::min(block_end, cancelled + distance);
        for (size_t i = std::max(block, distance); i < end; ++i) data[i] ^= data[i - distance];
      }
    }
  };
  fold_edge(0);
  for (size_t i = kReach; i < cancelled; ++i) {
    data[i] ^= data[i - kDistances[0]] ^ data[i - kDistances[1]] ^ data[i - kDistances[2]] ^
               data[i - kDistances[3]];
  }
  fold_edge(cancelled);
  return zlib_crc(~uint32_t{0}, bytes.last(kReach));  // zlib inverts this to an empty state.
}

}  // namespace riata
