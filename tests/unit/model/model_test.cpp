#include <ATen/ops/ones.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "model/layers.h"
#include "model/trials.h"

namespace riata {
namespace {

Model gpt2() { return build_model(ModelConfig::of({{"model_type", "gpt2"}}), std::nullopt); }

TEST(Model, PadsItsVocabularyButDoesNotCountThePadding) {
  const Model model = gpt2();
  EXPECT_EQ(model.weights.front()->shape[0], 50304);
  EXPECT_EQ(model.weights.front()->parts.front().shape[0], 50257);
  EXPECT_EQ(model.parameters(), 124'439'808);
}

TEST(Model, KnowsWhereAttentionCostsAsMuchAsTheRest) {
  constexpr double kWeights = 12 * 12 * 768 * 768 + 50257 * 768;
  EXPECT_EQ(attention_length(gpt2()), std::llround(kWeights / (12 * 768)));
}

TEST(Lora, JoinsAProjectionsMatricesUnlessEachDrawsItsOwnDropout) {
  for (const double dropout : {0.0, 0.1}) {
    const Model model = build_model(ModelConfig::of({{"model_type", "llama"}}),
                                    Lora{8, 16, dropout, {"all-linear"}});
    const std::vector<Projection::Adapter>& adapters =
        model.units[1].block->projections().front()->adapters;
    ASSERT_EQ(adapters.size(), dropout == 0 ? 1 : 3);
    EXPECT_EQ(sizes_of({adapters.front().a}).outputs, dropout == 0 ? 24 : 8);
    EXPECT_EQ(adapters.back().outputs.back().first_column, 2 * 4096);
  }
}

TEST(Trials, NoticeOneWrongElementAmongManyAndANan) {
  const at::Tensor expected = at::ones({100'000});
  const at::Tensor actual = expected.clone();
  EXPECT_EQ(distance({actual}, {expected}), 0);
  actual[7] = 0;
  EXPECT_GT(distance({actual, expected}, {expected, expected}), trial_tolerance(at::kBFloat16));
  actual[7] = NAN;
  EXPECT_EQ(distance({actual, expected}, {expected, expected}), INFINITY);
}

}  // namespace
}  // namespace riata
