#include "infer/search.h"

#include <gmock/gmock.h>

#include <cmath>

namespace riata {
namespace {

using Row = std::vector<Candidate>;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

// Token i has the i-th probability; they must be falling.
Row row_of(const std::vector<float>& probabilities) {
  Row row;
  row.reserve(probabilities.size());
  for (const float p : probabilities) {
    row.push_back({static_cast<int32_t>(row.size()), std::log(p), std::log(p) + 3});
  }
  return row;
}

// Runs a search on a model that always predicts `row`.
std::vector<int32_t> answer(const GenerationSettings& settings, const Row& row, int64_t length) {
  Search search(settings, {99}, length);
  while (search.live() > 0) search.step(std::vector(search.live(), row));
  return search.answer();
}

void expect_draws(GenerationSettings settings, const std::vector<double>& expected) {
  constexpr int kDraws = 20000;
  settings.do_sample = true;
  std::vector<double> shares(4);
  for (settings.seed = 0; settings.seed < kDraws / 10; ++settings.seed) {
    for (const int32_t token : answer(settings, row_of({0.4, 0.3, 0.2, 0.1}), 10)) {
      shares.at(token) += 1.0 / kDraws;
    }
  }
  // Four standard errors, and never a token that was ruled out.
  EXPECT_THAT(shares, Pointwise(DoubleNear(0.014), expected));
  for (size_t i = 0; i < shares.size(); ++i) EXPECT_EQ(shares[i] == 0, expected[i] == 0);
}

TEST(Sampling, FollowsTheModel) { expect_draws({.top_k = 0}, {0.4, 0.3, 0.2, 0.1}); }

TEST(Sampling, TemperatureSharpens) {
  expect_draws({.temperature = 0.5}, {16 / 30.0, 9 / 30.0, 4 / 30.0, 1 / 30.0});
}

TEST(Sampling, FiltersCutTheTail) {
  expect_draws({.top_k = 2}, {4 / 7.0, 3 / 7.0, 0, 0});
  expect_draws({.top_p = 0.75}, {4 / 9.0, 3 / 9.0, 2 / 9.0, 0});
  expect_draws({.top_p = 0}, {1, 0, 0, 0});
  expect_draws({.min_p = 0.6}, {4 / 7.0, 3 / 7.0, 0, 0});
}

TEST(Sampling, TopPIsAShareOfWhatTopKLeaves) {
  expect_draws({.top_k = 3, .top_p = 0.75}, {4 / 7.0, 3 / 7.0, 0, 0});
}

TEST(Search, EndsWhenEveryTokenIsBanned) {
  for (const int64_t beams : {1, 3}) {
    const GenerationSettings settings{.no_repeat_ngram_size = 1, .num_beams = beams};
    EXPECT_THAT(answer(settings, row_of({0.6, 0.4}), 5), ElementsAre(0, 1));
  }
}

TEST(Search, TakesMoreBeamsThanTheVocabularyHasTokens) {
  const GenerationSettings settings{.stop_tokens = {1}, .num_beams = 16};
  EXPECT_THAT(answer(settings, row_of({0.6, 0.4}), 3), ElementsAre(0, 0, 0));
}

TEST(Search, RefusesLogitsThatAreNotNumbers) {
  EXPECT_THROW(answer({}, row_of({NAN, NAN}), 3), InputError);
}

}  // namespace
}  // namespace riata
