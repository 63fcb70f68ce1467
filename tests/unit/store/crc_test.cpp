#include "store/torch/crc.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <random>
#include <vector>

namespace riata {
namespace {

TEST(Crc, EqualsZlibsForAnyLengthAndStart) {
  std::mt19937 random(3);
  for (size_t size = 1; size < 400'000; size += 1 + (random() % (size / 8 + 1))) {
    std::vector<Bytef> bytes(size);
    for (Bytef& byte : bytes) byte = static_cast<Bytef>(random());
    const auto start = static_cast<uint32_t>(random());
    const uLong expected = crc32_z(start, bytes.data(), size);
    ASSERT_EQ(extend_crc(start, std::as_writable_bytes(std::span(bytes))), expected) << size;
  }
}

}  // namespace
}  // namespace riata
