#include "ops/columns.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

namespace riata {

std::vector<Value> split_columns(const Context& context, const Value& input,
                                 const std::vector<int64_t>& sizes, int64_t groups) {
  std::vector<Value> parts;
  std::vector<Gradient> grads;
  for (const at::Tensor& piece : input.data.unflatten(1, {groups, -1}).split_with_sizes(sizes, 2)) {
    parts.push_back(context.result(piece.contiguous().flatten(1), input.grad.wanted()));
    grads.push_back(parts.back().grad);
  }
  if (!grads.front().wanted()) return parts;
  context.record([grads, groups, input_grad = input.grad] {
    std::vector<at::Tensor> pieces;
    pieces.reserve(grads.size());
    for (const Gradient& grad : grads) pieces.push_back(grad.take().unflatten(1, {groups, -1}));
    input_grad.add(at::cat(pieces, 2).flatten(1));
  });
  return parts;
}

Value join_columns(const Context& context, const std::vector<Value>& parts) {
  std::vector<at::Tensor> pieces;
  std::vector<Gradient> grads;
  std::vector<int64_t> sizes;
  for (const Value& part : parts) {
    pieces.push_back(part.data);
    grads.push_back(part.grad);
    sizes.push_back(part.data.size(1));
  }
  Value out = context.result(at::cat(pieces, 1), std::ranges::any_of(grads, &Gradient::wanted));
  context.on_backward(out, [grads, sizes](const at::Tensor& grad) {
    for (size_t i = 0; const at::Tensor& piece : grad.split_with_sizes(sizes, 1))
      grads[i++].add(piece.contiguous());
  });
  return out;
}

Value take_columns(const Context& context, const Value& input, int64_t first, int64_t count) {
  Value out = context.result(input.data.narrow(1, first, count).contiguous(), input.grad.wanted());
  context.on_backward(
      out, [=, shape = input.data.sizes().vec(), input_grad = input.grad](const at::Tensor& grad) {
        input_grad.add_in_place(shape, grad.options(),
                                [&](const at::Tensor& sum, const at::Tensor& so_far) {
                                  if (!so_far.defined()) sum.zero_();
                                  sum.narrow(1, first, count).add_(grad);
                                });
      });
  return out;
}

Value in_rows_of(const Context& context, const Value& input, int64_t width) {
  Value out = context.result(input.data.view({-1, width}), input.grad.wanted());
  context.on_backward(out, [own = input.data.size(1), input_grad = input.grad](
                               const at::Tensor& grad) { input_grad.add(grad.view({-1, own})); });
  return out;
}

Value deinterleave(const Context& context, const Value& input) {
  const int64_t half = input.data.size(1) / 2;
  const auto transposed = [](const at::Tensor& rows, int64_t outer, int64_t inner) {
    return rows.unflatten(1, {outer, inner}).transpose(1, 2).contiguous().flatten(1);
  };
  Value out = context.result(transposed(input.data, half, 2), input.grad.wanted());
  context.on_backward(out, [=, input_grad = input.grad](const at::Tensor& grad) {
    input_grad.add(transposed(grad, 2, half));
  });
  return out;
}

}  // namespace riata
