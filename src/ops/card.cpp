#include "ops/card.h"

#include <algorithm>

namespace riata {
namespace {

// The dies for data centres, from Ampere on, have the minor number 0; Blackwell has a second.
bool is_large_die(const Card& card) {
  return card.major == 10 || (card.minor == 0 && (card.major == kAmpere || card.major == kHopper));
}

}  // namespace

double Card::sixteen_bit_flops() const {
  // NVIDIA rates Hopper's and Blackwell's matrix units at about this clock, below their highest.
  constexpr double kRatedClock = 1.83e9;
  if (!is_large_die(*this)) return 1024 * multiprocessors * clock;
  return (2048 << (major - kAmpere)) * multiprocessors * std::min(clock, kRatedClock);
}

double Card::fp32_flops() const {
  const bool is_narrow = major < kAmpere || (major == kAmpere && minor == 0);
  return (is_narrow ? 128 : 256) * multiprocessors * clock;
}

double Card::link_rate() const {
  if (!has_nvlink || !is_large_die(*this)) return major >= kHopper ? 50e9 : 25e9;  // PCIe 5 or 4
  return major == kAmpere ? 300e9 : (major == kHopper ? 450e9 : 900e9);
}

}  // namespace riata
