#include "report/stragglers.h"

#include <gmock/gmock.h>

namespace riata {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class StragglersTest : public testing::Test {
 protected:
  // Each rank computes for its seconds on its tokens, and waits for as long as any could take.
  std::vector<std::string> pass(const std::vector<std::pair<double, int64_t>>& loads) {
    for (size_t i = ranks_.size(); i < loads.size(); ++i) {
      ranks_.push_back({"node" + std::to_string(i)});
    }
    for (size_t i = 0; i < loads.size(); ++i) {
      ranks_[i].seconds[static_cast<size_t>(Work::kBackward)] += loads[i].first;
      ranks_[i].seconds[static_cast<size_t>(Work::kWaiting)] += 100 - loads[i].first;
      ranks_[i].tokens += loads[i].second;
    }
    return stragglers_.update(ranks_);
  }

 private:
  std::vector<RankTime> ranks_;
  Stragglers stragglers_;
};

TEST_F(StragglersTest, NamesARankOnceAfterWarmUpAndTwoSlowWindows) {
  const std::vector<std::pair<double, int64_t>> loads{{10, 100}, {15, 100}};
  for (int i = 0; i < 2; ++i) EXPECT_THAT(pass(loads), IsEmpty());
  EXPECT_THAT(pass(loads),
              ElementsAre(HasSubstr("rank 1 on node1 is straggling: its work takes 1.5 times")));
  EXPECT_THAT(pass(loads), IsEmpty());
}

TEST_F(StragglersTest, ForgivesASlowSpell) {
  for (const double seconds : {10, 30, 10, 30, 10}) {
    EXPECT_THAT(pass({{10, 100}, {seconds, 100}, {10, 100}}), IsEmpty());
  }
}

TEST_F(StragglersTest, BlamesNoRankForHavingMoreTokensOrFewerOrNone) {
  for (int i = 0; i < 5; ++i) {
    EXPECT_THAT(pass({{30, 300}, {10, 100}, {10, 100}, {5, 10}, {2, 0}}), IsEmpty());
  }
}

TEST_F(StragglersTest, AddsUpShortStepsBeforeItJudges) {
  for (int i = 0; i < 10; ++i) EXPECT_THAT(pass({{1, 10}, {0.5, 10}}), IsEmpty());
  EXPECT_THAT(pass({{1, 10}, {0.5, 10}}), ElementsAre(HasSubstr("rank 0")));
}

}  // namespace
}  // namespace riata
