#include "ops/experts.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "ops/columns.h"
#include "ops/operator_test.h"
#include "ops/rowwise.h"

namespace riata {
namespace {

using Mixing = OperatorTest;

TEST_P(Mixing, MultipliesEachGroupByItsOwnMatrix) {
  const std::vector<int64_t> sizes{19, 0, 1, 40};
  // LibTorch has a plain version of the grouped kernel for CPUs.
  for (const bool at_once : {false, device().is_cpu() || offers(device(), FastPath::kGrouped)}) {
    take(FastPath::kGrouped, at_once);
    for (const bool transposed : {false, true}) {
      const at::Tensor x = random({60, 24});
      const at::Tensor w = transposed ? random({4, 24, 16}) : random({4, 16, 24});
      const at::Tensor b = random({4, 16});
      std::vector<at::Tensor> parts;
      for (int64_t i = 0; const at::Tensor& rows : x.split_with_sizes(sizes)) {
        parts.push_back(rows.matmul(transposed ? w[i] : w[i].t()).add(b[i]));
        ++i;
      }
      const Value input = value(x);
      Parameter* weight = parameter(w);
      Parameter* bias = parameter(b);
      const Groups groups(sizes, device());
      const Value product = grouped_linear(context_, input, {weight, transposed}, groups);
      compare_and_run_backward(add_group_bias(context_, product, *bias, groups), at::cat(parts));
      expect_close(input.grad.take(), x.grad());
      expect_close(weight->grad, w.grad());
      expect_close(bias->grad, b.grad());
      EXPECT_EQ(weight->grad[1].count_nonzero().item<int64_t>(), 0);
    }
  }
}

TEST_P(Mixing, EqualsEveryExpertOnEveryTokenWithMostWeightsZero) {
  for (const bool normalizes : {false, true}) {
    const at::Tensor x = random({50, 16});
    const at::Tensor r = random({5, 16}, 0.3);
    const at::Tensor w = random({5, 16, 16});
    const at::Tensor probabilities = x.matmul(r.t()).softmax(1);
    const auto [top, chosen] = probabilities.topk(2, 1);
    const at::Tensor weights =
        at::zeros({50, 5}, at::kDouble)
            .scatter(1, chosen, normalizes ? top.div(top.sum(1, true)) : top);
    const Value input = value(x);
    Parameter* router = parameter(r);
    Parameter* experts = parameter(w);
    const auto apply = [&](const Value& rows, const Groups& groups, int64_t /*first*/) {
      return grouped_linear(context_, rows, {experts}, groups);
    };
    compare_and_run_backward(
        mix_experts(context_, input, input, {{router}, 2, normalizes}, 5, apply),
        x.matmul(w.mT()).mul(weights.t().unsqueeze(2)).sum(0));
    expect_close(input.grad.take(), x.grad());
    expect_close(router->grad, r.grad());
    expect_close(experts->grad, w.grad());
  }
}

TEST_P(Mixing, ClampsBothHalvesOfInterleavedColumns) {
  const at::Tensor x = random({9, 64}, 6);
  x.detach().masked_fill_(x.abs().eq(7), 1);  // where the slope is a matter of taste
  const at::Tensor gate = x.slice(1, 0, 64, 2).clamp_max(7);
  const Value input = value(x);
  compare_and_run_backward(
      activate(context_, deinterleave(context_, input), Activation::kClampedSilu, /*gated=*/true),
      gate.mul(gate.mul(1.702).sigmoid()).mul(x.slice(1, 1, 64, 2).clamp(-7, 7).add(1)));
  expect_close(input.grad.take(), x.grad());
}

INSTANTIATE_TEST_SUITE_P(On, Mixing, every_device_and_type(), case_name);

}  // namespace
}  // namespace riata
