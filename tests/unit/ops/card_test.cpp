#include "ops/card.h"

#include <gtest/gtest.h>

namespace riata {
namespace {

// Against NVIDIA's data sheets, in TFLOP/s and GB/s.
TEST(Card, HasThePublishedPeaks) {
  struct Sheet {
    Card card;
    double sixteen_bits, fp32, memory, link;
  };
  for (const auto& [card, sixteen_bits, fp32, memory, link] :
       {Sheet{{"A100 PCIe 40GB", 8, 0, 108, 1.41e9, 1.215e9, 5120, false}, 312, 19.5, 1555, 25},
        Sheet{{"A100 SXM 80GB", 8, 0, 108, 1.41e9, 1.593e9, 5120, true}, 312, 19.5, 2039, 300},
        Sheet{{"A40", 8, 6, 84, 1.74e9, 7.251e9, 384, false}, 149.7, 37.4, 696, 25},
        Sheet{{"H100 SXM", 9, 0, 132, 1.98e9, 2.619e9, 5120, true}, 989, 67, 3350, 450},
        Sheet{{"T4", 7, 5, 40, 1.59e9, 5.001e9, 256, false}, 65, 8.1, 320, 25}}) {
    SCOPED_TRACE(card.name);
    EXPECT_NEAR(card.sixteen_bit_flops() / 1e12 / sixteen_bits, 1, 0.01);
    EXPECT_NEAR(card.fp32_flops() / 1e12 / fp32, 1, 0.01);
    EXPECT_NEAR(card.memory_rate() / 1e9 / memory, 1, 0.01);
    EXPECT_EQ(card.link_rate() / 1e9, link);
  }
}

}  // namespace
}  // namespace riata
