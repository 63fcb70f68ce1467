#include "ops/delta_net.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/zeros.h>

#include "ops/operator_test.h"

namespace riata {
namespace {

using Recurrence = OperatorTest;

// One example, a row at a time.
at::Tensor plainly(const at::Tensor& x, const at::Tensor& logits, const DeltaHeads& heads,
                   const at::Tensor& taps, const at::Tensor& log_speed, const at::Tensor& bias) {
  const at::Tensor padded = at::constant_pad_nd(x.t(), {taps.size(2) - 1, 0});
  const at::Tensor mixed =
      at::silu(at::conv1d(padded, taps, {}, 1, at::IntArrayRef{0}, 1, x.size(1))).t();
  const auto parts = mixed.split_with_sizes({heads.keys(), heads.keys(), heads.values()}, 1);
  const auto unit = [&](const at::Tensor& side_by_side) {
    const at::Tensor rows = side_by_side.unflatten(1, {heads.key_heads, 1, -1});
    return rows.mul(rows.square().sum(3, true).add(1e-6).rsqrt())
        .repeat_interleave(heads.value_heads / heads.key_heads, 1);
  };
  const at::Tensor queries = unit(parts[0]).div(std::sqrt(heads.key_size));
  const at::Tensor keys = unit(parts[1]);
  const at::Tensor values = parts[2].unflatten(1, {heads.value_heads, 1, -1});
  const auto halves = logits.chunk(2, 1);
  const at::Tensor decays = at::softplus(halves[1].add(bias)).mul(log_speed.exp()).neg().exp();
  at::Tensor state = at::zeros({heads.value_heads, heads.key_size, heads.value_size}, at::kDouble);
  std::vector<at::Tensor> outputs;
  for (int64_t i = 0; i < x.size(0); ++i) {
    state = state.mul(decays[i].view({-1, 1, 1}));
    const at::Tensor error = values[i].sub(keys[i].bmm(state));
    state = state.add(keys[i].mT().bmm(error.mul(halves[0][i].sigmoid().view({-1, 1, 1}))));
    outputs.push_back(queries[i].bmm(state).view({1, -1}));
  }
  return at::cat(outputs);
}

TEST_P(Recurrence, ChunksOfPackedExamplesEqualEachExampleRowByRow) {
  using Lengths = std::vector<int64_t>;
  const Lengths over_spans = device().is_cuda() ? Lengths{1100, 3} : Lengths{2, 131, 3};
  for (const Lengths& lengths : {Lengths{5}, Lengths{64, 63, 1, 65}, over_spans}) {
    SCOPED_TRACE(lengths.front());
    const Sequences rows = sequences(lengths);
    DeltaHeads heads{2, 4, 8, 16};
    const at::Tensor x = random({rows.rows(), heads.width()});
    const at::Tensor logits = random({rows.rows(), 8});
    const at::Tensor taps = random({heads.width(), 1, lengths.size() == 1 ? 3 : 4}, 0.5);
    const at::Tensor bias = random({4});
    // From a memory of hundreds of rows to almost none.
    const at::Tensor log_speed = host_tensor<double>({-6, -3, 0, 3}, at::kCPU).requires_grad_();
    heads.convolution = parameter(taps);
    heads.log_speed = parameter(log_speed);
    heads.step_bias = parameter(bias);
    std::vector<at::Tensor> expected;
    for (int64_t i = 0; i < rows.count(); ++i) {
      const auto own = [&](const at::Tensor& all) {
        return all.narrow(0, rows.offsets[i], rows.length(i));
      };
      expected.push_back(plainly(own(x), own(logits), heads, taps, log_speed, bias));
    }
    const Value input = value(x);
    const Value gates = value(logits);
    compare_and_run_backward(delta_net(context_, input, gates, heads, rows), at::cat(expected));
    expect_close(input.grad.take(), x.grad());
    expect_close(gates.grad.take(), logits.grad());
    expect_close(heads.convolution->grad, taps.grad());
    // These few numbers are sums over the rows that largely cancel, so they are judged with their
    // terms.
    const auto with_terms = [&](const at::Tensor& a, const at::Tensor& b) {
      return at::cat({a.to(at::kCPU, at::kDouble), b.to(at::kCPU, at::kDouble),
                      logits.grad().slice(1, 4).flatten()});
    };
    expect_close(with_terms(heads.log_speed->grad, heads.step_bias->grad),
                 with_terms(log_speed.grad(), bias.grad()));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Recurrence, every_device_and_type(), case_name);

}  // namespace
}  // namespace riata
