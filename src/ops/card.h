// What is known of a GPU from what it says of itself.
#pragma once

#include <string>

namespace riata {

// Generations, as the major numbers of their compute capabilities.
inline constexpr int kAmpere = 8;  // brought bf16, and is the oldest that FlashAttention runs on
inline constexpr int kHopper = 9;  // brought FP8
inline constexpr int kBlackwell = 10;
inline constexpr int kBlackwellRtx = 12;

struct Card {
  std::string name;
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  double clock = 0;  // in hertz, at most
  double memory_clock = 0;
  int memory_bus_bits = 0;
  bool has_nvlink = false;

  // Peaks, a second. Those of matmuls are dense, with sums in fp32.
  [[nodiscard]] double sixteen_bit_flops() const;
  [[nodiscard]] double fp32_flops() const;
  [[nodiscard]] double memory_rate() const { return 2 * memory_clock * memory_bus_bits / 8; }
  // To the node's other GPUs, one way.
  [[nodiscard]] double link_rate() const;
};

}  // namespace riata
