// Each operation is compared, in its result and its gradients, with LibTorch's own operations and
// autograd in fp64.
#pragma once

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <deque>
#include <limits>
#include <string>
#include <tuple>
#include <vector>

#include "ops/context.h"
#include "ops/device.h"
#include "ops/fast_paths.h"

namespace riata {

using DeviceAndType = std::tuple<at::DeviceType, at::ScalarType>;

class OperatorTest : public testing::TestWithParam<DeviceAndType> {
 protected:
  void SetUp() override {
    prepare_cpu(1, /*poison=*/true);
    if (device().is_cuda() && !at::hasCUDA()) GTEST_SKIP() << "there is no GPU";
    if (device().is_cuda() && type() == at::kBFloat16 && gpu_generation(device()) < kAmpere) {
      GTEST_SKIP() << "this GPU has no bf16";
    }
    for (const FastPath path : kFastPaths) take(path, offers(device(), path));
    at::manual_seed(7);
  }

  static at::Device device() { return std::get<0>(GetParam()); }
  static at::ScalarType type() { return std::get<1>(GetParam()); }

  // A leaf for the reference, whose values the type under test holds exactly.
  static at::Tensor random(at::IntArrayRef shape, double deviation = 1) {
    return at::randn(shape).mul(deviation).to(type()).to(at::kDouble).requires_grad_();
  }
  static at::Tensor place(const at::Tensor& tensor) { return tensor.detach().to(device(), type()); }
  static Value value(const at::Tensor& leaf) { return {place(leaf), Gradient::wanted_if(true)}; }

  Parameter* parameter(const at::Tensor& leaf) {
    const at::Tensor garbage = at::empty(leaf.sizes(), at::TensorOptions(device()))
                                   .fill_(std::numeric_limits<float>::quiet_NaN());
    return &parameters_.emplace_back(Parameter{place(leaf), garbage});
  }

  static Sequences sequences(const std::vector<int64_t>& lengths, uint64_t first_key = 0) {
    std::vector<uint64_t> keys;
    keys.reserve(lengths.size());
    for (size_t i = 0; i < lengths.size(); ++i) keys.push_back(first_key + i);
    return make_sequences(lengths, keys, device()).to(device());
  }

  // Relative to the norm: a few roundings of the type.
  static void expect_close(const at::Tensor& actual, const at::Tensor& expected) {
    const double sixteen_bits = type() == at::kHalf ? 2e-3 : 1.6e-2;
    ASSERT_EQ(actual.sizes(), expected.sizes());
    const at::Tensor reference = expected.detach().to(at::kCPU, at::kDouble);
    EXPECT_LE(actual.to(at::kCPU, at::kDouble).sub(reference).norm().item<double>(),
              (type() == at::kFloat ? 3e-6 : sixteen_bits) * reference.norm().item<double>());
  }

  // Compares the results, then sends one random gradient back through both.
  void compare_and_run_backward(const Value& actual, const at::Tensor& expected) {
    expect_close(actual.data, expected);
    const at::Tensor upstream = random(expected.sizes()).detach();
    expected.backward(upstream);
    actual.grad.add(place(upstream));
    tape_.run_backward();
  }

  Tape tape_;
  Context context_{&tape_, 0};
  std::deque<Parameter> parameters_;
};

inline auto every_device_and_type() {
  return testing::Combine(testing::Values(at::kCPU, at::kCUDA),
                          testing::Values(at::kFloat, at::kBFloat16, at::kHalf));
}

inline std::string case_name(const testing::TestParamInfo<DeviceAndType>& info) {
  return c10::DeviceTypeName(std::get<0>(info.param), /*lower_case=*/true) + "_" +
         c10::toString(std::get<1>(info.param));
}

}  // namespace riata
