// Reverse-mode differentiation. LibTorch's autograd would keep the weights that stage 3 releases
// and give each a gradient tensor of its own, so the few operations here carry their own rules.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace riata {

// Where the readers of a value leave its gradient. Empty if the value needs none.
class Gradient {
 public:
  static Gradient wanted_if(bool wanted) {
    Gradient gradient;
    if (wanted) gradient.sum_ = std::make_shared<at::Tensor>();
    return gradient;
  }

  [[nodiscard]] bool wanted() const { return sum_ != nullptr; }

  // Never in place, since one tensor may be the gradient of several values.
  void add(const at::Tensor& part) const {
    if (wanted()) *sum_ = sum_->defined() ? sum_->add(part) : part;
  }

  // Calls `write(sum, so_far)`, where `so_far` is `sum` itself, or undefined if there is none yet.
  // So a matmul or a kernel adds its part as it makes it. A sum that others hold is copied first.
  template <typename Write>
  void add_in_place(at::IntArrayRef shape, at::TensorOptions options, const Write& write) const {
    if (!wanted()) return;
    at::Tensor& sum = *sum_;
    const bool is_first = !sum.defined();
    if (is_first) {
      sum = at::empty(shape, options);
    } else if (sum.use_count() > 1 || sum.storage().use_count() > 1) {
      sum = sum.clone();
    }
    write(sum, is_first ? at::Tensor() : sum);
  }

  // Undefined if nothing has been added.
  [[nodiscard]] at::Tensor take() const {
    return wanted() ? std::exchange(*sum_, {}) : at::Tensor();
  }

 private:
  std::shared_ptr<at::Tensor> sum_;
};

struct Value {
  at::Tensor data;
  Gradient grad;
};

// A weight as operations see it. The engine points it at a buffer while a unit runs, so a backward
// rule keeps the Parameter's address and never its tensors.
struct Parameter {
  at::Tensor value;  // in the compute type
  at::Tensor grad;   // fp32
  bool trained = true;
  bool fresh = true;  // `grad` holds garbage, so the next writer overwrites it and needn't read it
  int64_t padding = 0;  // rows of zeros at the end, which are no part of the model
  // In a frozen table of tokens: the rows that are trained all the same, and their values.
  std::vector<int64_t> trained_tokens;
  Parameter* trained_rows = nullptr;

  // What a writer of `grad` adds to: that itself, or an undefined tensor if it is fresh.
  [[nodiscard]] at::Tensor grad_so_far() {
    return std::exchange(fresh, false) ? at::Tensor() : grad;
  }

  void add_grad(const at::Tensor& part) {
    if (std::exchange(fresh, false)) {
      grad.copy_(part);
    } else {
      grad.add_(part);
    }
  }

  void zero_grad_if_fresh() {
    if (std::exchange(fresh, false)) grad.zero_();
  }
};

// The backward rules of one unit.
class Tape {
 public:
  void record(std::function<void()> rule) { rules_.push_back(std::move(rule)); }

  // Each rule frees what it had saved as soon as it has run.
  void run_backward(bool defers = false) {
    defers_ = defers;
    for (; !rules_.empty(); rules_.pop_back()) rules_.back()();
  }

  // For the part of a rule that only writes a weight's gradient, and reads no weight.
  void run_or_defer(std::function<void()> work) {
    defers_ ? deferred_.push_back(std::move(work)) : work();
  }
  void run_deferred() {
    for (std::function<void()>& work : deferred_) std::exchange(work, {})();
    deferred_.clear();
  }

 private:
  std::vector<std::function<void()>> rules_, deferred_;
  bool defers_ = false;
};

}  // namespace riata
