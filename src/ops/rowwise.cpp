#include "ops/rowwise.h"

#include <ATen/ops/empty.h>

#include "ops/columns.h"
#include "ops/launch.h"

namespace riata {
namespace {

int width_of(const at::Tensor& rows) { return static_cast<int>(rows.size(1)); }

at::Tensor empty_as(const at::Tensor& like) { return at::empty(like.sizes(), like.options()); }

template <typename T>
kernels::AddDropout<T> add_kernel(const at::Tensor& residual, const at::Tensor& branch,
                                  const Dropout& dropout, const at::Tensor& out) {
  return {.items = out.size(0),
          .width = width_of(out),
          .residual = pointer<T>(residual),
          .branch = pointer<T>(branch),
          .dropout = dropout.for_kernel(),
          .sum = pointer<T>(out)};
}

// Dropout is its own backward rule.
void add_dropped(const Gradient& to, const at::Tensor& grad, const Dropout& dropout) {
  if (dropout.rate == 0) return to.add(grad);
  to.add_in_place(
      grad.sizes(), grad.options(), [&](const at::Tensor& sum, const at::Tensor& so_far) {
        launch_typed(sum, [&]<typename T>() { return add_kernel<T>(so_far, grad, dropout, sum); });
      });
}

// The result of an addition, with its backward rule, for a kernel to fill.
Value prepare_sum(const Context& context, const Value& residual, const Value& branch,
                  const Dropout& dropout) {
  Value sum = context.result(empty_as(branch.data), residual.grad.wanted() || branch.grad.wanted());
  context.on_backward(sum, [dropout, residual_grad = residual.grad,
                            branch_grad = branch.grad](const at::Tensor& grad) {
    residual_grad.add(grad);
    add_dropped(branch_grad, grad, dropout);
  });
  return sum;
}

kernels::RowStatistics* row_statistics(const at::Tensor& pairs) {
  return static_cast<kernels::RowStatistics*>(pairs.data_ptr());
}

void normalize_backward(const Value& input, const Norm& norm, const at::Tensor& statistics,
                        const at::Tensor& out_grad) {
  const at::Tensor& x = input.data;
  const int64_t groups = divide_up(x.size(0), kernels::NormBackward<float>::kGroup);
  const int64_t parts = norm.bias != nullptr ? 2 : 1;
  const at::Tensor partials = norm.weight->trained
                                  ? at::empty({groups, parts, x.size(1)}, statistics.options())
                                  : at::Tensor();
  const at::Tensor other_grad = input.grad.take();
  const at::Tensor grad = empty_as(x);
  launch_typed(x, [&]<typename T>() {
    return kernels::NormBackward<T>{.items = groups,
                                    .rows = x.size(0),
                                    .width = width_of(x),
                                    .centres = norm.bias != nullptr,
                                    .offset = norm.offset,
                                    .input = pointer<T>(x),
                                    .weight = pointer<T>(norm.weight->value),
                                    .statistics = row_statistics(statistics),
                                    .out_grad = pointer<T>(out_grad),
                                    .other_grad = pointer<T>(other_grad),
                                    .input_grad = pointer<T>(grad),
                                    .partials = pointer<float>(partials)};
  });
  input.grad.add(grad);
  if (!norm.weight->trained) return;
  const at::Tensor sums = partials.sum(0);
  norm.weight->add_grad(sums[0]);
  if (norm.bias != nullptr) norm.bias->add_grad(sums[1]);
}

// If `branch` is defined, the kernel first fills `input` with residual + dropout(branch).
Value normalize_sum(const Context& context, const Value& input, const Norm& norm,
                    const at::Tensor& residual, const at::Tensor& branch, const Dropout& dropout) {
  const at::Tensor& x = input.data;
  Value out = context.result(empty_as(x), input.grad.wanted() || norm.weight->trained);
  const at::Tensor statistics = at::empty({x.size(0), 2}, x.options().dtype(at::kFloat));
  launch_typed(x, [&]<typename T>() {
    return kernels::AddNorm<T>{
        .items = x.size(0),
        .width = width_of(x),
        .input = add_kernel<T>(residual, branch, dropout, x),
        .weight = pointer<T>(norm.weight->value),
        .bias = norm.bias != nullptr ? pointer<T>(norm.bias->value) : nullptr,
        .epsilon = static_cast<float>(norm.epsilon),
        .offset = norm.offset,
        .normed = pointer<T>(out.data),
        .statistics = row_statistics(statistics)};
  });
  context.on_backward(out, [input, norm, statistics](const at::Tensor& out_grad) {
    normalize_backward(input, norm, statistics, out_grad);
  });
  return out;
}

}  // namespace

Value drop(const Context& context, const Value& input, const Dropout& dropout) {
  if (dropout.rate == 0) return input;
  Value out = context.result(empty_as(input.data), input.grad.wanted());
  launch_typed(out.data,
               [&]<typename T>() { return add_kernel<T>({}, input.data, dropout, out.data); });
  context.on_backward(out, [dropout, input_grad = input.grad](const at::Tensor& grad) {
    add_dropped(input_grad, grad, dropout);
  });
  return out;
}

Value scale(const Context& context, const Value& input, double factor) {
  if (factor == 1) return input;
  Value out = context.result(input.data.mul(factor), input.grad.wanted());
  context.on_backward(out, [factor, input_grad = input.grad](const at::Tensor& grad) {
    input_grad.add(grad.mul(factor));
  });
  return out;
}

Value scale(const Context& context, const Value& input, Parameter& constant) {
  Value out = context.result(input.data.mul(constant.value), input.grad.wanted());
  context.on_backward(out, [&constant, input_grad = input.grad](const at::Tensor& grad) {
    input_grad.add(grad.mul(constant.value));
    if (constant.trained) constant.zero_grad_if_fresh();
  });
  return out;
}

Value add(const Context& context, const Value& residual, const Value& branch,
          const Dropout& dropout) {
  Value sum = prepare_sum(context, residual, branch, dropout);
  launch_typed(sum.data, [&]<typename T>() {
    return add_kernel<T>(residual.data, branch.data, dropout, sum.data);
  });
  return sum;
}

Value normalize(const Context& context, const Value& input, const Norm& norm) {
  return normalize_sum(context, input, norm, {}, {}, {});
}

Value normalize_runs(const Context& context, const Value& input, Norm norm, int64_t run) {
  const auto ones = std::make_shared<Parameter>(Parameter{.trained = false});
  if (norm.weight == nullptr) {
    ones->value = at::empty({run}, input.data.options()).fill_(1);
    norm.weight = ones.get();
    if (context.training()) context.record([ones] {});  // which so outlive the norm's rule
  }
  const Value normed = normalize(context, in_rows_of(context, input, run), norm);
  return in_rows_of(context, normed, input.data.size(1));
}

Value add_normalize(const Context& context, Value& residual, const Value& branch,
                    const Dropout& dropout, const Norm& norm) {
  const Value before = std::exchange(residual, prepare_sum(context, residual, branch, dropout));
  return normalize_sum(context, residual, norm, before.data, branch.data, dropout);
}

Value tanh(const Context& context, const Value& input) {
  Value out = context.result(input.data.tanh(), input.grad.wanted());
  context.on_backward(out, [y = out.data, input_grad = input.grad](const at::Tensor& out_grad) {
    input_grad.add(out_grad.sub(out_grad.mul(y).mul_(y)));
  });
  return out;
}

Value gate_rows(const Context& context, const Value& input, const Value& logits) {
  const at::Tensor gates = logits.data.sigmoid();
  Value out = context.result(input.data.mul(gates), input.grad.wanted() || logits.grad.wanted());
  context.on_backward(out, [gates, input, logits_grad = logits.grad](const at::Tensor& out_grad) {
    const at::Tensor grad = out_grad.mul(gates);
    input.grad.add(grad);
    logits_grad.add(grad.mul(input.data).sum_to_size(gates.sizes()).mul_(gates.neg().add_(1)));
  });
  return out;
}

Value activate(const Context& context, const Value& input, Activation function, bool gated) {
  const at::Tensor& x = input.data;
  const int width = width_of(x) / (gated ? 2 : 1);
  const auto run = [=](const at::Tensor& out_grad, at::Tensor out) {
    launch_typed(x, [&]<typename T>() {
      return kernels::Activate<T>{.items = x.size(0),
                                  .width = width,
                                  .function = function,
                                  .gated = gated,
                                  .input = pointer<T>(x),
                                  .out_grad = pointer<T>(out_grad),
                                  .result = pointer<T>(out)};
    });
    return out;
  };
  Value out =
      context.result(run({}, at::empty({x.size(0), width}, x.options())), input.grad.wanted());
  context.on_backward(out, [run, input](const at::Tensor& out_grad) {
    input.grad.add(run(out_grad, empty_as(input.data)));
  });
  return out;
}

}  // namespace riata
