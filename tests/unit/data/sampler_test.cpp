#include "data/sampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/random.h"

namespace riata {
namespace {

TEST(Sampler, EachEpochHasEveryExampleOnceInANewOrder) {
  const Sampler sampler(53, 8, 1);
  ASSERT_EQ(sampler.steps_per_epoch(), 7);
  for (const int64_t first_step : {1, 8}) {
    std::multiset<int64_t> seen;
    for (int64_t step = first_step; step < first_step + 7; ++step) {
      for (const int64_t example : sampler.examples_of(step)) seen.insert(example);
    }
    ASSERT_EQ(seen.size(), 53);
    for (int64_t example = 0; example < 53; ++example) EXPECT_EQ(seen.count(example), 1);
  }
  EXPECT_NE(sampler.examples_of(1), sampler.examples_of(8));
}

TEST(SplitBatch, PlacesEachExampleOnceWithinTheBudgetAndBalancesTheRanks) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto draw = [&](uint64_t what, uint64_t most) {
      return static_cast<int64_t>(1 + random_key(seed, what) % most);
    };
    std::vector<int64_t> lengths(draw(0, 60));
    for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = draw(3 + i, 300);
    const int64_t budget = draw(2, 900);
    const auto split = split_batch(lengths, static_cast<int>(draw(1, 7)), budget);

    std::vector<int> placed(lengths.size());
    std::vector<int64_t> loads;
    for (const auto& micro_batches : split) {
      ASSERT_EQ(micro_batches.size(), split[0].size());
      int64_t& load = loads.emplace_back(0);
      for (const MicroBatch& items : micro_batches) {
        const int64_t before = load;
        for (const size_t item : items) {
          load += lengths[item];
          ++placed[item];
        }
        EXPECT_TRUE(load - before <= budget || items.size() == 1) << seed;
      }
    }
    EXPECT_EQ(placed, std::vector<int>(lengths.size(), 1)) << seed;
    EXPECT_LE(std::ranges::max(loads) - std::ranges::min(loads), std::ranges::max(lengths)) << seed;
  }
}

TEST(SplitBatch, GivesFewerTokensToTheRankThatAttendsMost) {
  const std::vector<int64_t> lengths{4000, 1000, 1000, 1000, 1000, 1000, 1000};
  EXPECT_EQ(split_batch(lengths, 2, 1 << 20)[0][0].size(), 2);
  EXPECT_EQ(split_batch(lengths, 2, 1 << 20, /*attention_length=*/4000)[0][0], MicroBatch{0});
}

TEST(SplitBatch, NeverGivesARankMoreTokensThanThePlanAllowsFor) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    std::vector<int64_t> lengths(1 + random_key(seed, 0) % 40);
    for (size_t i = 0; i < lengths.size(); ++i)
      lengths[i] = random_key(seed, 2 + i) % 2 ? 900 : 300;
    const auto ranks = static_cast<int>(1 + random_key(seed, 1) % 9);
    size_t placed = 0;
    for (const auto& share : split_batch(lengths, ranks, 1 << 20, /*attention_length=*/1)) {
      int64_t tokens = 0;
      for (const size_t item : share[0]) tokens += lengths[item];
      EXPECT_LE(tokens, (std::ssize(lengths) + ranks - 1) / ranks * 900) << seed;
      placed += share[0].size();
    }
    EXPECT_EQ(placed, lengths.size()) << seed;
  }
}

}  // namespace
}  // namespace riata
