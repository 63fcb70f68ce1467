#include "ops/fp8.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>

#include <cmath>

#include "ops/operator_test.h"

namespace riata {
namespace {

using Fp8 = OperatorTest;

constexpr std::array kFormats{at::kFloat8_e4m3fn, at::kFloat8_e5m2};

at::Tensor values_of(const Fp8Matrix& matrix) {
  return matrix.data.cpu().to(at::kDouble).mul(matrix.scale.item<double>());
}

// By LibTorch's own rounding, under the least power of two that brings the largest value in range.
at::Tensor rounded(const at::Tensor& matrix, at::ScalarType format) {
  const double limit = format == at::kFloat8_e5m2 ? 57344 : 448;
  const double scale = std::exp2(std::ceil(std::log2(matrix.abs().max().item<double>() / limit)));
  return matrix.detach().div(scale).to(format).to(at::kDouble).mul(scale);
}

TEST_P(Fp8, RoundsAsLibTorchDoesInBothLayouts) {
  for (const at::ScalarType format : kFormats) {
    for (const auto& [rows, width] : {std::pair(1, 16), {70, 272}, {64, 256}, {37, 21}}) {
      const at::Tensor x = random({rows, width}, 1e-3).detach();
      const Fp8Forms forms = to_fp8(place(x), format, Fp8Layouts::kBoth);
      EXPECT_TRUE(values_of(forms.straight).equal(rounded(x, format)));
      const at::Tensor transposed = values_of(forms.transposed);
      EXPECT_EQ(transposed.size(1) % kFp8Depth, 0);
      EXPECT_TRUE(transposed.slice(1, 0, rows).equal(rounded(x, format).t()));
      EXPECT_FALSE(transposed.slice(1, rows).any().item<bool>());
    }
  }
}

TEST_P(Fp8, RoundsARowAlikeBesideLargerOnes) {
  const at::Tensor x = random({8, 64}).detach();
  x.masked_fill_(x.abs().lt(0.01), 1);  // those would fall below the format's normal numbers
  for (const at::ScalarType format : kFormats) {
    const auto first_rows = [&](const at::Tensor& all) {
      return values_of(to_fp8(place(all), format, Fp8Layouts::kStraight).straight).slice(0, 0, 8);
    };
    EXPECT_TRUE(first_rows(at::cat({x, x.mul(37)})).equal(first_rows(x)));
  }
}

TEST_P(Fp8, KeepsZerosAndLetsNoInfinityOrNanPassAsANumber) {
  const at::Tensor x = random({8, 32}).detach().zero_();
  const auto round_trip = [&] {
    return values_of(to_fp8(place(x), at::kFloat8_e4m3fn, Fp8Layouts::kStraight).straight);
  };
  EXPECT_TRUE(round_trip().equal(x));
  for (const float bad : {INFINITY, -INFINITY, NAN}) {
    x[5][17] = bad;
    EXPECT_TRUE(round_trip().isnan().all().item<bool>());
  }
}

TEST_P(Fp8, LinearMultipliesTheRoundedFactorsAndAddsUpGradients) {
  constexpr int64_t kRows = 37;
  for (const bool transposed : {false, true}) {
    const at::Tensor weight = transposed ? random({32, 48}, 0.2) : random({48, 32}, 0.2);
    const at::Tensor bias = random({48});
    const at::Tensor weight8 = rounded(transposed ? weight.t() : weight, at::kFloat8_e4m3fn);
    const Linear layer{parameter(weight), parameter(bias), transposed};
    at::Tensor weight_grad = weight8.mul(0);
    for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
      const at::Tensor x = random({kRows, 32});
      const at::Tensor x8 = rounded(x, at::kFloat8_e4m3fn);
      const at::Tensor upstream = random({kRows, 48}, 1e-4);
      const at::Tensor upstream8 = rounded(upstream, at::kFloat8_e5m2);
      const Value input = value(x);
      const Value out = fp8_linear(context_, input, layer);
      expect_close(out.data, at::linear(x8, weight8, bias));
      out.grad.add(place(upstream));
      tape_.run_backward();
      expect_close(input.grad.take(), upstream8.mm(weight8));
      weight_grad += upstream8.t().mm(x8);
      expect_close(layer.weight->grad, transposed ? weight_grad.t() : weight_grad);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Fp8,
                         testing::Combine(testing::Values(at::kCPU, at::kCUDA),
                                          testing::Values(at::kBFloat16)),
                         case_name);

}  // namespace
}  // namespace riata
