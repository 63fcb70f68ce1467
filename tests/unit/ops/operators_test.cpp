#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/silu.h>

#include <cmath>

#include "ops/columns.h"
#include "ops/dora.h"
#include "ops/kernels/portable.h"
#include "ops/linear.h"
#include "ops/nf4.h"
#include "ops/operator_test.h"
#include "ops/optimizer.h"
#include "ops/rowwise.h"

namespace riata {
namespace {

// Odd, and wider than a block of GPU threads can take in one round.
constexpr int64_t kRows = 37;
constexpr int64_t kWidth = 1301;
// These suit a GPU's packs, and the second is too wide for its registers.
constexpr int64_t kPacked = 1304;
constexpr int64_t kWide = 8200;

using Operators = OperatorTest;

TEST(Exponential, IsCloseToTheStandardLibrarysAndKeepsNaN) {
  for (int i = -8600; i < 8700; ++i) {
    const float x = static_cast<float>(i) / 100;
    ASSERT_NEAR(kernels::exponential(x) / std::exp(double{x}), 1, 3e-7) << x;
  }
  EXPECT_EQ(kernels::exponential(-INFINITY), 0);
  EXPECT_TRUE(std::isnan(kernels::exponential(NAN)));
}

TEST_P(Operators, LinearOverwritesAFreshGradientThenAddsToIt) {
  for (const bool transposed : {false, true}) {
    const at::Tensor weight = transposed ? random({24, 41}, 0.2) : random({41, 24}, 0.2);
    const at::Tensor bias = random({41});
    const Linear layer{parameter(weight), parameter(bias), transposed};
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
      const at::Tensor x = random({kRows, 24});
      const Value input = value(x);
      compare_and_run_backward(linear(context_, input, layer),
                               at::linear(x, transposed ? weight.t() : weight, bias));
      expect_close(input.grad.take(), x.grad());
      expect_close(layer.weight->grad, weight.grad());
      expect_close(layer.bias->grad, bias.grad());
    }
  }
}

TEST_P(Operators, LoraAddsToSomeColumnsAndLeavesASharedGradientAlone) {
  const at::Tensor x = random({kRows, 24});
  const at::Tensor weight = random({56, 24}, 0.2);
  const at::Tensor a = random({8, 24}, 0.2);
  const std::array b{random({16, 4}), random({8, 4})};
  const Linear frozen{parameter(weight)};
  frozen.weight->trained = false;
  Parameter* stacked = parameter(a);
  const std::vector<LoraOutput> outputs{{parameter(b[0]), 0}, {parameter(b[1]), 48}};
  const Value input = value(x);
  const at::Tensor earlier = random({kRows, 24}).detach();
  const at::Tensor shared = place(earlier);
  input.grad.add(shared);
  const Value base = linear(context_, input, frozen);
  const Value out = add_lora(context_, base, linear(context_, input, {stacked}), outputs, 0.75);

  const auto narrow = at::linear(x, a).chunk(2, 1);
  const at::Tensor added = at::cat(
      {at::constant_pad_nd(at::linear(narrow[0], b[0]), {0, 32}), at::linear(narrow[1], b[1])}, 1);
  compare_and_run_backward(out, at::linear(x, weight).add(added, 0.75));
  expect_close(input.grad.take(), x.grad().add(earlier));
  EXPECT_TRUE(shared.equal(place(earlier)));
  expect_close(stacked->grad, a.grad());
  for (const int i : {0, 1}) expect_close(outputs[i].b->grad, b.at(i).grad());
}

TEST_P(Operators, DoraRescalesSomeColumnsAlsoWhenDropoutChangesItsInput) {
  for (const bool is_dropped : {false, true}) {
    const at::Tensor x = random({kRows, 24});
    const at::Tensor y = is_dropped ? random({kRows, 24}) : x;
    const at::Tensor weight = random({56, 24}, 0.2).detach();
    const at::Tensor bias = random({56}).detach();
    const at::Tensor a = random({4, 24}, 0.2);
    const at::Tensor b = random({16, 4});
    const at::Tensor magnitude = random({16});
    const Linear frozen{parameter(weight), parameter(bias)};
    frozen.weight->trained = frozen.bias->trained = false;
    const Dora dora{frozen, parameter(a), {parameter(b), 40}, parameter(magnitude), 0.75};
    const Value input = value(x);
    const Value dropped = is_dropped ? value(y) : input;
    const Value base = linear(context_, input, frozen);
    const Value narrow = linear(context_, dropped, {dora.a});
    const Value out = add_dora(context_, base, dropped, is_dropped, narrow, dora);

    const at::Tensor own = weight.narrow(0, 40, 16);
    const at::Tensor merged = own.add(b.matmul(a), 0.75);
    const at::Tensor gain = magnitude.div(merged.detach().norm(2, {1}));
    const at::Tensor change = at::linear(y, merged).mul(gain).sub(at::linear(y, own));
    compare_and_run_backward(out,
                             at::linear(x, weight, bias).add(at::constant_pad_nd(change, {40, 0})));
    expect_close(input.grad.take(), x.grad());
    if (is_dropped) expect_close(dropped.grad.take(), y.grad());
    expect_close(dora.a->grad, a.grad());
    expect_close(dora.output.b->grad, b.grad());
    expect_close(dora.magnitude->grad, magnitude.grad());
  }
}

TEST_P(Operators, Nf4KeepsEachBlocksLargestWeightAndItsOwnResults) {
  constexpr int64_t kBlocks = 301;
  const auto round_trip = [&](const at::Tensor& values) {
    const at::Tensor blocks = at::empty({kBlocks * kNf4Words}, at::kFloat);
    quantize_nf4({values.data_ptr<float>(), static_cast<size_t>(values.numel())},
                 {blocks.data_ptr<float>(), static_cast<size_t>(blocks.numel())});
    const at::Tensor exact = dequantize_nf4(blocks, at::kFloat);
    expect_close(dequantize_nf4(blocks.to(device()), type()), exact);
    return exact.view_as(values);
  };
  const at::Tensor values = at::randn({kBlocks, kNf4Block});
  values[7].zero_();
  const at::Tensor rounded = round_trip(values);
  const at::Tensor largest = values.abs().amax(1, true);
  EXPECT_TRUE(rounded.abs().amax(1, true).equal(largest));
  // Half the widest gap between two levels.
  EXPECT_TRUE(rounded.sub(values).abs().le(largest.mul(0.152)).all().item<bool>());
  EXPECT_TRUE(round_trip(rounded).equal(rounded));
}

TEST_P(Operators, AJudgeWeighsGroupsOfRowsAcrossChunksOfLogits) {
  const at::Tensor x = random({kRows, 24});
  const at::Tensor weight = random({56, 24}, 0.2);
  const at::Tensor ids = at::randint(56, {kRows}, at::kLong);
  const at::Tensor logs = at::linear(x, weight).log_softmax(1).gather(1, ids.unsqueeze(1));
  const at::Tensor first = logs.slice(0, 0, kRows, 2).sum();
  const at::Tensor second = logs.slice(0, 1, kRows, 2).sum();
  first.mul(second).mul(1e-3).backward();

  Judge judge{.count = 2, .slopes = [](std::span<const double> scores, std::span<double> slopes) {
                std::ranges::reverse_copy(scores, slopes.begin());
              }};
  for (int64_t row = 0; row < kRows; ++row) judge.groups.push_back(row % 2);
  const Value input = value(x);
  const Head head{{parameter(weight)}};
  const Labels labels{ids.to(device()), at::ones({kRows}, at::TensorOptions(device())), judge};
  head_loss(context_, input, head, labels, 1e-3, /*chunk_bytes=*/2048);
  tape_.run_backward();
  expect_close(input.grad.take(), x.grad());
  expect_close(head.layer.weight->grad, weight.grad());
}

TEST_P(Operators, EmbeddingSumsTheGradientsOfRepeatedIds) {
  const at::Tensor table = random({11, 24});
  const at::Tensor ids = at::randint(9, {kRows}, at::kLong);
  Parameter* weight = parameter(table);
  compare_and_run_backward(embed(context_, ids.to(device()), *weight), table.index_select(0, ids));
  expect_close(weight->grad, table.grad());
}

TEST_P(Operators, AddNormalizeIsLayerNormOrRmsNormOfTheSum) {
  for (const auto& [width, centres, trained] : {std::tuple(kWidth, true, true),
                                                {kWidth, false, true},
                                                {kPacked, true, true},
                                                {kPacked, false, true},
                                                {kPacked, true, false},
                                                {kWide, true, true},
                                                {kWide, false, false}}) {
    const at::Tensor x = random({kRows, width});
    const at::Tensor y = random({kRows, width});
    const at::Tensor weight = random({width});
    const at::Tensor bias = random({width});
    const Norm norm{parameter(weight), centres ? parameter(bias) : nullptr, 1e-2};
    norm.weight->trained = trained;
    const Value residual = value(x);
    const Value branch = value(y);
    Value stream = residual;
    const Value normed = add_normalize(context_, stream, branch, {}, norm);

    const at::Tensor sum = x.add(y);
    const at::Tensor expected =
        centres ? at::layer_norm(sum, {width}, weight, bias, 1e-2)
                : sum.mul(sum.square().mean(1, true).add(1e-2).rsqrt()).mul(weight);
    compare_and_run_backward(add(context_, stream, normed), sum.add(expected));
    expect_close(residual.grad.take(), x.grad());
    expect_close(branch.grad.take(), y.grad());
    if (trained) expect_close(norm.weight->grad, weight.grad());
    if (trained && centres) expect_close(norm.bias->grad, bias.grad());
  }
}

at::Tensor reference_activation(const at::Tensor& x, Activation function) {
  if (function == Activation::kRelu) return x.relu();
  if (function == Activation::kSilu) return at::silu(x);
  return at::gelu(x, function == Activation::kGelu ? "none" : "tanh");
}

TEST_P(Operators, ActivationsPlainAndGated) {
  using enum Activation;
  for (const Activation function : {kRelu, kGelu, kGeluTanh, kSilu}) {
    for (const auto& [width, gated] :
         {std::pair(kWidth, false), {kWidth, true}, {kPacked, false}, {kPacked, true}}) {
      const at::Tensor x = random({kRows, 2 * width}, 3);
      const Value input = value(x);
      compare_and_run_backward(
          activate(context_, input, function, gated),
          gated
              ? reference_activation(x.narrow(1, 0, width), function).mul(x.narrow(1, width, width))
              : reference_activation(x, function));
      expect_close(input.grad.take(), x.grad());
    }
  }
}

TEST_P(Operators, DropoutDependsOnTheExampleAndSiteButNotOnTheBatch) {
  const auto mask_of = [&](const Sequences& rows, size_t unit, int64_t width = kWidth) {
    Context context(&tape_, unit);
    const Value ones = value(at::ones({rows.rows(), width}));
    const Value out = drop(context, ones, context.dropout(0.25, rows));
    out.grad.add(ones.data);
    tape_.run_backward();
    EXPECT_TRUE(ones.grad.take().equal(out.data));
    return out.data.to(at::kCPU, at::kDouble);
  };
  const at::Tensor mask = mask_of(sequences({30, 70}), 0);
  EXPECT_NEAR(mask.eq(0).to(at::kDouble).mean().item<double>(), 0.25, 0.005);
  EXPECT_NEAR(mask.mean().item<double>(), 1, 0.01);
  EXPECT_TRUE(mask_of(sequences({70}, 1), 0).equal(mask.narrow(0, 30, 70)));
  EXPECT_TRUE(mask_of(sequences({30, 70}), 0, kPacked).narrow(1, 0, kWidth).equal(mask));
  // Independent masks agree in 10 places of 16.
  const auto agreement = [](const at::Tensor& a, const at::Tensor& b) {
    return a.eq(b).to(at::kDouble).mean().item<double>();
  };
  EXPECT_NEAR(agreement(mask, mask_of(sequences({30, 70}), 1)), 0.625, 0.01);
  EXPECT_NEAR(agreement(mask, mask.roll(1, 0)), 0.625, 0.01);
  EXPECT_NEAR(agreement(mask, mask.roll(1, 1)), 0.625, 0.01);
}

TEST_P(Operators, HeadLossIsTheSameInOneChunkOrSeveral) {
  constexpr int64_t kVocabulary = 9003;
  for (const auto& [padding, chunk_bytes, cap] : {std::tuple<int64_t, int64_t, double>(0, 0, 0),
                                                  {21, 0, 0},
                                                  {21, kVocabulary * 4 * 8, 0},
                                                  {21, 0, 1.5}}) {
    const at::Tensor x = random({kRows, 24});
    const at::Tensor weight = random({kVocabulary, 24}, 0.2);
    const at::Tensor bias = random({kVocabulary});
    const at::Tensor labels = at::randint(kVocabulary, {kRows}, at::kLong);
    const auto padded = [&](const at::Tensor& rows) {
      return at::constant_pad_nd(rows.t(), {0, padding}).t().contiguous();
    };
    const Linear head{parameter(padded(weight)), parameter(padded(bias))};
    head.weight->padding = padding;
    const Value input = value(x);
    const at::Tensor weights = random(labels.sizes()).detach().abs();
    const at::Tensor loss =
        head_loss(context_, input, {head, cap},
                  {labels.to(device()), weights.to(device(), at::kFloat)}, 3, chunk_bytes);

    const at::Tensor logits = at::linear(x, weight, bias);
    const at::Tensor expected =
        at::cross_entropy_loss(cap > 0 ? logits.div(cap).tanh().mul(cap) : logits, labels, {},
                               at::Reduction::None)
            .mul(weights)
            .sum();
    expected.mul(3).backward();
    expect_close(loss, expected);
    expect_close(input.grad.take(), x.grad());
    expect_close(head.weight->grad, padded(weight.grad()));
    expect_close(head.bias->grad, padded(bias.grad()));
    EXPECT_FALSE(head.weight->grad.slice(0, kVocabulary).any().item<bool>());
  }
}

TEST_P(Operators, NormalizesEachHeadOrAllOfThemWithAnOffset) {
  const at::Tensor x = random({kRows, 96});
  const at::Tensor of_head = random({16});
  const at::Tensor of_all = random({32});
  const Norm by_head{parameter(of_head), nullptr, 1e-2, 1};
  const Norm whole{parameter(of_all), nullptr, 1e-2};
  const auto normed = [](const at::Tensor& rows, const at::Tensor& gain) {
    const at::Tensor runs = rows.unflatten(1, {-1, gain.numel()});
    return runs.mul(runs.square().mean(2, true).add(1e-2).rsqrt()).mul(gain).flatten(1);
  };
  const Value input = value(x);
  const auto parts = split_columns(context_, input, {48, 32, 16});
  compare_and_run_backward(
      join_columns(context_, {normalize_runs(context_, parts[0], by_head, 16),
                              normalize_runs(context_, parts[1], whole, 32),
                              normalize_runs(context_, parts[2], {.epsilon = 1e-2}, 8)}),
      at::cat({normed(x.slice(1, 0, 48), of_head.add(1)), normed(x.slice(1, 48, 80), of_all),
               normed(x.slice(1, 80), at::empty({8}).fill_(1))},
              1));
  expect_close(input.grad.take(), x.grad());
  expect_close(by_head.weight->grad, of_head.grad());
  expect_close(whole.weight->grad, of_all.grad());
}

TEST_P(Operators, AdamWKeepsAMasterCopyAndDecaysOnlyTheFirstElements) {
  constexpr int64_t kDecayed = 9001;
  for (const int64_t count : {20011, 20032}) {
    const auto on_device = [](const at::Tensor& tensor) { return tensor.to(device(), at::kFloat); };
    const at::Tensor start = random({count}).detach();
    const at::Tensor weights = start.clone();
    const at::Tensor mean = start.mul(0);
    const at::Tensor square = start.mul(0);
    AdamWTensors tensors{{}, on_device(start), on_device(mean), on_device(square), {}, kDecayed};
    tensors.weights = tensors.master.to(type());
    for (int number = 1; number <= 3; ++number) {
      const at::Tensor grads = random({count}).detach();
      tensors.grads = on_device(grads.mul(4));
      EXPECT_NEAR(
          sum_of_squares(tensors.grads).item<double>() / grads.square().sum().item<double>(), 16,
          5e-5);
      adamw(tensors, {0.1, 0.9, 0.99, 1e-3, 0.5, number, 0.25});

      weights.narrow(0, 0, kDecayed).mul_(1 - 0.1 * 0.5);
      mean.mul_(0.9).add_(grads, 0.1);
      square.mul_(0.99).add_(grads.square(), 0.01);
      weights.addcdiv_(mean.div(1 - std::pow(0.9, number)),
                       square.div(1 - std::pow(0.99, number)).sqrt().add(1e-3), -0.1);
    }
    EXPECT_LT(tensors.master.cpu().sub(weights).abs().max().item<double>(), 2e-6);
    EXPECT_TRUE(tensors.weights.equal(tensors.master.to(type())));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Operators, every_device_and_type(), case_name);

}  // namespace
}  // namespace riata
