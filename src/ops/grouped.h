// Matmuls whose rows lie in runs, each with a matrix of its own.
#pragma once

#include "ops/context.h"

namespace riata {

class Groups {
 public:
  // `sizes` are int64 on the device, and add up to `rows`.
  Groups(const at::Tensor& sizes, int64_t rows);
  Groups(const std::vector<int64_t>& sizes, at::Device device);

  [[nodiscard]] const at::Tensor& sizes() const { return sizes_; }
  [[nodiscard]] const at::Tensor& ends() const { return ends_; }  // int32
  // The first call waits for the device, unless the host gave them. Without data they are even.
  [[nodiscard]] const std::vector<int64_t>& sizes_on_host() const;

 private:
  at::Tensor sizes_, ends_;
  int64_t rows_;
  std::shared_ptr<std::vector<int64_t>> on_host_ = std::make_shared<std::vector<int64_t>>();
};

// A matrix for each group.
struct GroupedLinear {
  Parameter* weight = nullptr;
  bool transposed = false;  // as in Linear
  // Finds the matrices in the weight's value or gradient, unless that is all that it holds.
  std::function<at::Tensor(const at::Tensor&)> select;
};

Value grouped_linear(const Context& context, const Value& input, const GroupedLinear& stack,
                     const Groups& groups);

// Adds each group's row of `bias` to `base`, which it overwrites.
Value add_group_bias(const Context& context, const Value& base, Parameter& bias,
                     const Groups& groups);

}  // namespace riata
