// The CRC-32 that ZIP archives use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace riata {

// The CRC of earlier bytes, starting from 0, extended by `bytes`, which it overwrites.
uint32_t extend_crc(uint32_t crc, std::span<std::byte> bytes);

}  // namespace riata
