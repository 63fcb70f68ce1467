#include <ATen/ops/cat.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include "base/error.h"
#include "ops/attention_kernels.h"
#include "ops/key_value_cache.h"
#include "ops/operator_test.h"
#include "ops/positions.h"

namespace riata {
namespace {

using Attending = OperatorTest;

// Over [..., length, head size].
at::Tensor plain_attention(const AttentionTensors& in, double scale, bool causal,
                           int64_t window = 0, double cap = 0, const at::Tensor& sinks = {}) {
  at::Tensor scores = in.queries.matmul(in.keys.mT()).mul(scale);
  if (in.bias.defined()) scores = scores.add(in.bias);
  if (cap > 0) scores = scores.div(cap).tanh().mul(cap);
  if (causal) {
    const at::Tensor future = at::ones({scores.size(-2), scores.size(-1)}, at::kBool).triu(1);
    scores = scores.masked_fill(future, -INFINITY);
    if (window > 0) scores = scores.masked_fill(future.logical_not().tril(-window), -INFINITY);
  }
  if (sinks.defined()) {
    const at::Tensor column = sinks.view({-1, 1, 1}).expand({-1, scores.size(1), 1});
    return at::cat({scores, column}, 2).softmax(2).slice(2, 0, -1).matmul(in.values);
  }
  return scores.softmax(-1).matmul(in.values);
}

// Each example alone, from rows of queries, keys and values side by side.
at::Tensor reference(const at::Tensor& projected, const at::Tensor& bias, const Attention& shape,
                     const std::vector<int64_t>& lengths, const at::Tensor& sinks = {}) {
  std::vector<at::Tensor> outputs;
  const int64_t group = shape.heads / shape.key_heads;
  for (const at::Tensor& rows : projected.split_with_sizes(lengths)) {
    const auto parts = rows.unflatten(1, {-1, shape.head_size})
                           .transpose(0, 1)
                           .split_with_sizes({shape.heads, shape.key_heads, shape.key_heads});
    const int64_t length = rows.size(0);
    const AttentionTensors in{parts[0], parts[1].repeat_interleave(group, 0),
                              parts[2].repeat_interleave(group, 0),
                              bias.defined() ? bias.slice(1, 0, length).slice(2, 0, length) : bias};
    outputs.push_back(
        plain_attention(in, shape.scale, shape.causal, shape.window, shape.soft_cap, sinks)
            .transpose(0, 1)
            .flatten(1));
  }
  return at::cat(outputs);
}

TEST_P(Attending, MatchesEachExampleAttendedAlone) {
  const std::vector<int64_t> lengths{5, 300, 1, 64, 131};
  for (const bool causal : {true, false}) {
    for (const auto& [key_heads, head_size, biased] :
         {std::tuple(4, 16, false), std::tuple(2, 64, false), std::tuple(4, 12, false),
          std::tuple(4, 16, true)}) {
      SCOPED_TRACE(testing::Message()
                   << causal << " " << key_heads << " " << head_size << " " << biased);
      const Attention shape{4, key_heads, head_size, 0.2, causal};
      const at::Tensor x = random({501, (shape.heads + 2 * shape.key_heads) * head_size});
      const at::Tensor b = biased ? random({4, 300, 300}) : at::Tensor();
      const Value projected = value(x);
      const Value bias = biased ? value(b) : Value();
      compare_and_run_backward(
          self_attention(context_, projected, shape, sequences(lengths), {}, {.bias = bias}),
          reference(x, b, shape, lengths));
      expect_close(projected.grad.take(), x.grad());
      if (biased) expect_close(bias.grad.take(), b.grad());
    }
  }
}

TEST_P(Attending, SeesOnlyItsWindowAndCapsItsScores) {
  const std::vector<int64_t> lengths{5, 600, 1, 71};
  for (const auto& [window, cap, head_size] :
       {std::tuple(70, 0.0, 64), std::tuple(2, 0.0, 16), std::tuple(70, 0.0, 256),
        std::tuple(0, 2.0, 16), std::tuple(33, 50.0, 64)}) {
    SCOPED_TRACE(testing::Message() << window << " " << cap << " " << head_size);
    const Attention shape{4, 2, head_size, 1 / std::sqrt(head_size), true, window, cap};
    const at::Tensor x = random({677, 8 * shape.head_size});
    const at::Tensor expected = reference(x, {}, shape, lengths);
    const Value projected = value(x);
    compare_and_run_backward(self_attention(context_, projected, shape, sequences(lengths), {}),
                             expected);
    expect_close(projected.grad.take(), x.grad());
  }
}

TEST_P(Attending, LosesAShareToEachHeadsSink) {
  const std::vector<int64_t> lengths{5, 600, 1, 71};
  for (const int window : {0, 70}) {
    const at::Tensor sinks = random({4}, 2);
    const Attention shape{4, 2, 64, 0.125, true, window, 0, parameter(sinks)};
    const at::Tensor x = random({677, 512});
    const Value projected = value(x);
    compare_and_run_backward(self_attention(context_, projected, shape, sequences(lengths), {}),
                             reference(x, {}, shape, lengths, sinks));
    expect_close(projected.grad.take(), x.grad());
    expect_close(shape.sinks->grad, sinks.grad());
  }
}

TEST_P(Attending, GivesFromTheCacheWhatItGivesAtOnce) {
  const at::Tensor x = random({2, 60, 128}).detach();
  for (const auto& [window, cap] : {std::pair(0, 0.0), std::pair(7, 0.0), std::pair(30, 2.0)}) {
    const Attention shape{4, 2, 16, 0.25, true, window, cap};
    const at::Tensor expected = reference(x.flatten(0, 1), {}, shape, {60, 60}).view({2, 60, -1});
    KeyValueCache cache;
    const Shared shared{.cache = &cache};
    const Context context(nullptr, 0, &shared);
    self_attention(context, {place(at::cat({x[0].slice(0, 0, 12), x[1].slice(0, 0, 3)}))}, shape,
                   sequences({12, 3}), {});
    for (int64_t step = 0; step < 48; ++step) {
      const auto rows = [&](const at::Tensor& all) {
        return at::cat({all[0].narrow(0, 12 + step, 1), all[1].narrow(0, 3 + step, 1)});
      };
      cache.advance({}, host_tensor<int64_t>({12 + step, 3 + step}, at::kCPU).to(device()),
                    13 + step);
      expect_close(self_attention(context, {place(rows(x))}, shape, sequences({1, 1}), {}).data,
                   rows(expected));
    }
  }
}

TEST_P(Attending, LeavesOneExampleUnchangedWhenAnotherChanges) {
  const at::Tensor x = random({50, 96}).detach();
  const auto second_example = [&] {
    return self_attention(context_, value(x), {2, 2, 16, 0.2, true}, sequences({20, 30}), {})
        .data.slice(0, 20);
  };
  const at::Tensor before = second_example();
  x.slice(0, 0, 20).mul_(-3);
  EXPECT_TRUE(second_example().equal(before));
}

// In bf16 the positions past 256 would share their angles with a neighbour.
TEST_P(Attending, RotatesByExactAnglesAtLargePositions) {
  const Sequences rows = sequences({1500});
  const at::Tensor x = random({1500, 3, 2, 2}).detach();
  const at::Tensor turned = place(x).flatten(1).clone();
  const at::Tensor cos_sin = rotation_of({{1.0F, 0.25F}}, rows, rows.position).cos_sin;
  rotate(turned, 2, 4, cos_sin, /*backward=*/false);

  const at::Tensor positions = rows.position.to(at::kCPU, at::kDouble).view({-1, 1, 1});
  const at::Tensor angles = at::cat({positions, positions.div(4)}, 2);
  const at::Tensor first = x.select(2, 0);
  const at::Tensor second = x.select(2, 1);
  const at::Tensor expected = at::cat({first.mul(angles.cos()).sub(second.mul(angles.sin())),
                                       second.mul(angles.cos()).add(first.mul(angles.sin()))},
                                      2);
  expect_close(turned, at::cat({expected.flatten(1).slice(1, 0, 8), x.flatten(1).slice(1, 8)}, 1));
  rotate(turned, 2, 4, cos_sin, /*backward=*/true);
  expect_close(turned, x.flatten(1));
}

TEST_P(Attending, RotatesHeadsThatSuitPacks) {
  const at::Tensor x = random({9, 70, 2, 40}).detach();
  const at::Tensor cos_sin = random({9, 1, 2, 40}).detach();
  const at::Tensor turned = place(x).flatten(1).clone();
  rotate(turned, 67, 80, cos_sin.flatten(1).to(device(), at::kFloat), /*backward=*/false);
  const auto [a, b] = std::pair(x.select(2, 0), x.select(2, 1));
  const auto [cosine, sine] = std::pair(cos_sin.select(2, 0), cos_sin.select(2, 1));
  const at::Tensor all =
      at::cat({a.mul(cosine).sub(b.mul(sine)), b.mul(cosine).add(a.mul(sine))}, 2);
  expect_close(turned, at::cat({all.slice(1, 0, 67), x.flatten(2).slice(1, 67)}, 1).flatten(1));
}

// With each token's value a row of the identity, the output shows the probabilities that survived.
TEST_P(Attending, DrawsTheSameDropoutInBothPasses) {
  constexpr int64_t kSize = 32;
  const std::vector<int64_t> lengths{kSize, 19, 27};
  const at::Tensor queries = random({78, kSize});
  const at::Tensor keys = random({78, kSize});
  const at::Tensor identity = at::eye(kSize, at::kDouble);
  const at::Tensor values =
      at::cat({identity, identity.slice(0, 0, 19), identity.slice(0, 0, 27)}).requires_grad_();
  const Sequences rows = sequences(lengths);
  const Value projected = value(at::cat({queries, keys, values}, 1));
  const Value out = self_attention(context_, projected, {1, 1, kSize, 0.1, true}, rows,
                                   context_.dropout(0.25, rows));

  const at::Tensor kept = out.data.ne(0).to(at::kCPU, at::kDouble);
  EXPECT_NEAR(kept.sum().item<double>() / (528 + 190 + 378), 0.75, 0.05);
  std::vector<at::Tensor> expected;
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto own = [&](const at::Tensor& all) {
      return all.narrow(0, rows.offsets[i], lengths[i]);
    };
    const at::Tensor weights =
        plain_attention({own(queries), own(keys), at::eye(lengths[i], at::kDouble)}, 0.1, true);
    expected.push_back(
        weights.mul(own(kept).slice(1, 0, lengths[i])).div(0.75).matmul(own(values)));
  }
  compare_and_run_backward(out, at::cat(expected));
  expect_close(projected.grad.take(), at::cat({queries.grad(), keys.grad(), values.grad()}, 1));
}

// Stands in for the GPU's kernel, and checks what that one asks of its input.
AttentionResult dense_by_autograd(const AttentionCall& call) {
  AttentionTensors in = call.inputs;
  // Twice the real rows, after each example has been rounded up to 16.
  EXPECT_LE(in.queries.size(0) * in.queries.size(2),
            2 * (call.query_rows.rows() + 15 * call.query_rows.count()));
  EXPECT_EQ(in.queries.size(3) % 8, 0);
  if (in.bias.defined()) {
    EXPECT_EQ(in.bias.sizes(), at::IntArrayRef({in.queries.size(0), in.queries.size(1),
                                                in.queries.size(2), in.keys.size(2)}));
    EXPECT_EQ(in.bias.stride(2) % 16, 0);
  }
  for (at::Tensor* tensor : {&in.queries, &in.keys, &in.values, &in.bias}) {
    if (tensor->defined()) *tensor = tensor->clone().requires_grad_();
  }
  const at::Tensor out = plain_attention(in, call.scale, call.causal);
  return {out.detach(), [in, out](const at::Tensor& out_grad) {
            out.backward(out_grad);
            return AttentionTensors{in.queries.grad(), in.keys.grad(), in.values.grad(),
                                    in.bias.defined() ? in.bias.grad() : in.bias};
          }};
}

constexpr int64_t kHeads = 3;

AttentionCall uneven_call(bool causal, bool biased) {
  const std::vector<uint64_t> keys(6);
  at::manual_seed(7);
  AttentionCall call{.query_rows = make_sequences({130, 3, 21, 1, 2, 5}, keys, at::kCPU),
                     .scale = 0.3,
                     .causal = causal,
                     .bias_needs_grad = biased};
  call.key_rows = causal ? call.query_rows : make_sequences({9, 2, 4, 1, 99, 35}, keys, at::kCPU);
  call.inputs = {at::randn({162, kHeads, 12}), at::randn({call.key_rows.rows(), kHeads, 12}),
                 at::randn({call.key_rows.rows(), kHeads, 12}),
                 biased ? at::randn({kHeads, 130, call.key_rows.longest}) : at::Tensor()};
  return call;
}

void expect_as_unpadded(const AttentionResult& padded, const AttentionCall& call) {
  const AttentionResult blocked = blocked_attention(call);
  EXPECT_TRUE(padded.out.allclose(blocked.out, 1e-5, 1e-5));
  const at::Tensor upstream = at::randn(padded.out.sizes());
  const AttentionTensors actual = padded.backward(upstream);
  const AttentionTensors expected = blocked.backward(upstream);
  EXPECT_TRUE(actual.queries.allclose(expected.queries, 1e-5, 1e-5));
  EXPECT_TRUE(actual.keys.allclose(expected.keys, 1e-5, 1e-5));
  EXPECT_TRUE(actual.values.allclose(expected.values, 1e-5, 1e-5));
  EXPECT_TRUE(!call.bias_needs_grad || actual.bias.allclose(expected.bias, 1e-5, 1e-5));
}

TEST(PaddedAttention, GivesWhatUnpaddedAttentionGives) {
  for (const bool causal : {true, false}) {
    for (const bool biased : {true, false}) {
      const AttentionCall call = uneven_call(causal, biased);
      expect_as_unpadded(padded_attention(call, dense_by_autograd), call);
    }
  }
}

TEST(TiledAttention, GivesWhatBlockedAttentionGives) {
  for (const auto& [window, cap] : {std::pair(0, 1.5), std::pair(40, 0.0), std::pair(550, 3.0)}) {
    const Sequences rows = make_sequences({3, 2 * kQueriesInTile + 9, 45}, {0, 1, 2}, at::kCPU);
    const auto heads = [&](int64_t count) { return at::randn({rows.rows(), count, 12}); };
    AttentionCall call{
        {heads(6), heads(2), heads(2)}, rows, rows, 0.3, true, {}, false, window, cap};
    if (cap == 0) call.sinks = at::randn({6});
    const AttentionResult tiled = tiled_attention(call);
    expect_as_unpadded(tiled, call);
    EXPECT_TRUE(cap > 0 || tiled.sink_shares.allclose(blocked_attention(call).sink_shares, 1e-4));
  }
}

// The output is linear in the values, so their gradient must give its product with any other.
TEST(WindowedAttention, DrawsTheSameDropoutInBothPasses) {
  const Sequences rows = make_sequences({kQueriesInTile + 70, 9}, {0, 1}, at::kCPU);
  const auto heads = [&] { return at::randn({rows.rows(), 2, 8}); };
  const AttentionCall call{{heads(), heads(), heads()}, rows,  rows, 0.3, true,
                           {0.5, 1, rows.token_keys},   false, 20};
  for (const auto kernel : {tiled_attention, blocked_attention}) {
    const AttentionResult result = kernel(call);
    const auto square = result.out.square().sum().item<double>();
    EXPECT_NEAR(result.backward(result.out).values.mul(call.inputs.values).sum().item<double>(),
                square, 1e-4 * square);
  }
}

TEST(PaddedAttention, SplitsACallWithDropoutThatHasTooManyScores) {
  constexpr int64_t kLongest = 144 * 144;  // the scores in one head of the first example
  const AttentionCall call = uneven_call(/*causal=*/true, /*biased=*/true);
  AttentionCall dropping = call;
  dropping.dropout.rate = 0.1;  // which the stand-in for the kernel ignores
  for (const int64_t most : {kLongest, 2 * kLongest, kHeads * kLongest}) {
    std::vector<uint64_t> seeds;
    const auto dense = [&](const AttentionCall& part) {
      EXPECT_LE(part.inputs.bias.numel(), most);
      EXPECT_EQ(std::ranges::count(seeds, part.query_rows.key), 0);
      seeds.push_back(part.query_rows.key);
      return dense_by_autograd(part);
    };
    expect_as_unpadded(padded_attention(dropping, dense, most), call);
  }
  EXPECT_THROW(padded_attention(dropping, dense_by_autograd, kLongest - 1), InputError);
  expect_as_unpadded(padded_attention(call, dense_by_autograd, 1), call);
}

INSTANTIATE_TEST_SUITE_P(On, Attending, every_device_and_type(), case_name);

}  // namespace
}  // namespace riata
