#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "data/dataset_writer.h"
#include "data/token_spans.h"
#include "temporary_folder.h"

namespace riata {
namespace {

TEST(HeldOut, PicksExactlyItsCount) {
  for (int64_t total = 2; total < 60; ++total) {
    for (int64_t count = 1; count < total; ++count) {
      const HeldOut held_out{total, count, 7};
      int64_t picked = 0;
      for (int64_t example = 0; example < total; ++example) picked += held_out.contains(example);
      ASSERT_EQ(picked, count) << "of " << total;
    }
  }
}

TEST(ShortenLongest, EqualsTakingOneTokenAtATime) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<size_t> lengths(1 + random() % 4);
    for (size_t& length : lengths) length = random() % 12;
    const size_t total = std::accumulate(lengths.begin(), lengths.end(), size_t{0});
    const size_t excess = random() % (total + 1);
    std::vector<size_t> expected = lengths;
    for (size_t i = 0; i < excess; ++i) --*std::ranges::max_element(expected);
    ASSERT_FALSE(shorten_longest(lengths, total + 1));
    ASSERT_TRUE(shorten_longest(lengths, excess));
    ASSERT_EQ(lengths, expected);
  }
}

TEST(ScratchFile, GivesBackWhatOutgrewItsBufferAndLeavesNoFile) {
  const TemporaryFolder folder;
  ScratchFile file(folder.path());
  std::vector<int32_t> written(700'001);
  std::iota(written.begin(), written.end(), 0);
  file.append(std::span<const int32_t>(written).first(300'000));
  file.append(std::span<const int32_t>(written).subspan(300'000, 400'000));
  file.append(std::span<const int32_t>(written).last(1));
  EXPECT_TRUE(fs::is_empty(folder.path()));
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<int32_t> read(written.size());
    file.rewind();
    file.read(std::span(read));
    EXPECT_TRUE(read == written);
  }
}

}  // namespace
}  // namespace riata
