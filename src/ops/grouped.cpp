#include "ops/grouped.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/arange.h>

#include <numeric>

#include "ops/dry_run.h"
#include "ops/fast_paths.h"
#include "ops/matmul.h"

namespace riata {
namespace {

// The library's kernel takes bf16, at least one row, and rows of whole packs of 16 bytes.
bool goes_at_once(const at::Tensor& rows, int64_t other_width) {
  const bool is_taken =
      rows.is_meta() ? offers(rows.device(), FastPath::kGrouped) : takes(FastPath::kGrouped);
  return is_taken && rows.scalar_type() == at::kBFloat16 && rows.size(0) > 0 &&
         rows.size(1) % 8 == 0 && other_width % 8 == 0;
}

at::Tensor at_once(const at::Tensor& a, const at::Tensor& b, const Groups& groups,
                   at::IntArrayRef shape) {
  flops().done += 2 * static_cast<double>(a.numel()) * static_cast<double>(b.size(-1));
  return a.is_meta() ? at::empty(shape, a.options()) : at::_grouped_mm(a, b, groups.ends());
}

void for_each_group(const Groups& groups,
                    const std::function<void(int64_t, int64_t, int64_t)>& work) {
  for (int64_t group = 0, first = 0; const int64_t size : groups.sizes_on_host()) {
    work(group++, first, size);
    first += size;
  }
}

// Each group's rows times its own of `matrices`, [groups, inputs, outputs].
at::Tensor multiply(const at::Tensor& rows, const at::Tensor& matrices, const Groups& groups) {
  const std::array shape{rows.size(0), matrices.size(2)};
  if (goes_at_once(rows, shape[1])) return at_once(rows, matrices, groups, shape);
  at::Tensor out = at::empty(shape, rows.options());
  for_each_group(groups, [&](int64_t group, int64_t first, int64_t size) {
    if (size > 0) matmul(out.narrow(0, first, size), rows.narrow(0, first, size), matrices[group]);
  });
  return out;
}

// Writes or adds each group's a^T b to its matrix of `out`, which is fp32.
void outer_products(const at::Tensor& out, bool adds, const at::Tensor& a, const at::Tensor& b,
                    const Groups& groups) {
  if (goes_at_once(a, b.size(1))) {
    // On Blackwell, the kernel leaves an empty group's matrix unwritten.
    const at::Tensor products = at_once(a.t(), b, groups, out.sizes())
                                    .masked_fill_(groups.sizes().eq(0).view({-1, 1, 1}), 0);
    adds ? out.add_(products) : out.copy_(products);
    return;
  }
  for_each_group(groups, [&](int64_t group, int64_t first, int64_t size) {
    const at::Tensor matrix = out[group];
    if (size > 0) {
      matmul(matrix, a.narrow(0, first, size).t(), b.narrow(0, first, size),
             adds ? matrix : at::Tensor());
    } else if (!adds) {
      matrix.zero_();
    }
  });
}

// [groups, inputs, outputs]
at::Tensor matrices_of(const GroupedLinear& stack) {
  const at::Tensor& value = stack.weight->value;
  const at::Tensor stored = stack.select ? stack.select(value).contiguous() : value;
  return stack.transposed ? stored : stored.mT();
}

void add_stack_grad(const GroupedLinear& stack, const at::Tensor& input, const at::Tensor& out_grad,
                    const Groups& groups) {
  Parameter& weight = *stack.weight;
  const at::Tensor& a = stack.transposed ? input : out_grad;
  const at::Tensor& b = stack.transposed ? out_grad : input;
  if (!stack.select)
    return outer_products(weight.grad, weight.grad_so_far().defined(), a, b, groups);
  weight.zero_grad_if_fresh();
  const at::Tensor selected = stack.select(weight.grad);
  const at::Tensor products = at::empty(selected.sizes(), selected.options());
  outer_products(products, /*adds=*/false, a, b, groups);
  selected.add_(products);
}

// [rows, groups], with a one where the row is in the group.
at::Tensor members_of(const Groups& groups, const at::Tensor& rows) {
  const at::Tensor places = at::arange(rows.size(0), groups.ends().options()).unsqueeze(1);
  return places.lt(groups.ends())
      .bitwise_and_(places.ge(groups.ends().sub(groups.sizes())))
      .to(rows.scalar_type());
}

}  // namespace

Groups::Groups(const at::Tensor& sizes, int64_t rows)
    : sizes_(sizes), ends_(sizes.cumsum(0, at::kInt)), rows_(rows) {}

Groups::Groups(const std::vector<int64_t>& sizes, at::Device device)
    : Groups(upload(host_tensor(sizes, device), device), std::reduce(sizes.begin(), sizes.end())) {
  *on_host_ = sizes;
}

const std::vector<int64_t>& Groups::sizes_on_host() const {
  if (!on_host_->empty()) return *on_host_;
  const int64_t count = sizes_.numel();
  const at::Tensor copy = sizes_.is_meta() ? at::Tensor() : sizes_.cpu();
  for (int64_t i = 0; i < count; ++i)
    on_host_->push_back(copy.defined() ? copy.const_data_ptr<int64_t>()[i] : (rows_ + i) / count);
  return *on_host_;
}

Value grouped_linear(const Context& context, const Value& input, const GroupedLinear& stack,
                     const Groups& groups) {
  const bool trained = stack.weight->trained;
  Value out = context.result(multiply(input.data, matrices_of(stack), groups),
                             input.grad.wanted() || trained);
  context.on_backward(
      out, [stack, groups, tape = context.tape(), saved = trained ? input.data : at::Tensor(),
            input_grad = input.grad](const at::Tensor& out_grad) {
        if (saved.defined())
          tape->run_or_defer([=] { add_stack_grad(stack, saved, out_grad, groups); });
        if (input_grad.wanted())
          input_grad.add(multiply(out_grad, matrices_of(stack).mT(), groups));
      });
  return out;
}

// As matmuls, since adding rows by index has no fixed order on a GPU.
Value add_group_bias(const Context& context, const Value& base, Parameter& bias,
                     const Groups& groups) {
  matmul(base.data, members_of(groups, base.data), bias.value, base.data);
  Value out = context.result(base.data, base.grad.wanted() || bias.trained);
  context.on_backward(out, [&bias, groups, base_grad = base.grad](const at::Tensor& out_grad) {
    base_grad.add(out_grad);
    if (bias.trained && out_grad.size(0) > 0)
      matmul(bias.grad, members_of(groups, out_grad).t(), out_grad, bias.grad_so_far());
  });
  return out;
}

}  // namespace riata
