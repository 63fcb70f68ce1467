#include "ops/dora.h"

#include "ops/matmul.h"

namespace riata {
namespace {

// The module's own, as [outputs, inputs].
at::Tensor weight_of(const Dora& dora) {
  const at::Tensor& all = dora.layer.weight->value;
  return (dora.layer.transposed ? all.t() : all)
      .narrow(0, dora.output.first_column, dora.output.b->value.size(0));
}

at::Tensor norms_of(const Dora& dora) {
  const at::Tensor weight = weight_of(dora);
  const at::Tensor merged = at::empty(weight.sizes(), weight.options().dtype(at::kFloat));
  merged.copy_(weight);
  matmul(merged, dora.output.b->value, dora.a->value, merged, dora.scale);
  return merged.mul_(merged).sum(1).sqrt_();
}

}  // namespace

Value add_dora(const Context& context, const Value& base, const Value& input, bool is_dropped,
               const Value& narrow, const Dora& dora) {
  const int64_t first = dora.output.first_column;
  const int64_t outputs = dora.output.b->value.size(0);
  const at::Tensor columns = base.data.narrow(1, first, outputs);
  const at::Tensor norms = norms_of(dora);
  const at::Tensor gain = dora.magnitude->value.div(norms);

  // The frozen layer's part, without its bias; then LoRA's joins it.
  const at::Tensor sum = at::empty(columns.sizes(), columns.options());
  if (is_dropped) {
    matmul(sum, input.data, weight_of(dora).t());
  } else {
    sum.copy_(columns);
    if (dora.layer.bias != nullptr) sum.sub_(dora.layer.bias->value.narrow(0, first, outputs));
  }
  columns.sub_(sum);
  matmul(sum, narrow.data, dora.output.b->value.t(), sum, dora.scale);
  columns.addcmul_(sum, gain);

  Value out = context.result(base.data, base.grad.wanted() || narrow.grad.wanted());
  context.on_backward(
      out, [=, base_grad = base.grad, input_grad = input.grad](const at::Tensor& out_grad) {
        const at::Tensor dy = out_grad.narrow(1, first, outputs);
        dora.magnitude->add_grad(dy.mul(sum).sum(0, false, at::kFloat).div_(norms));
        const at::Tensor sum_grad = dy.mul(gain).to(dy.scalar_type());
        Parameter& b = *dora.output.b;
        matmul(b.grad, sum_grad.t(), narrow.data, b.grad_so_far(), dora.scale);
        const at::Tensor narrow_grad = at::empty(narrow.data.sizes(), dy.options());
        matmul(narrow_grad, sum_grad, b.value, {}, dora.scale);
        narrow.grad.add(narrow_grad);
        if (is_dropped) {
          base_grad.add(out_grad);
          input_grad.add_in_place({dy.size(0), dora.layer.inputs()}, dy.options(),
                                  [&](const at::Tensor& grad, const at::Tensor& so_far) {
                                    matmul(grad, sum_grad.sub(dy), weight_of(dora), so_far);
                                  });
        } else if (base_grad.wanted()) {
          const at::Tensor grad = at::empty(out_grad.sizes(), out_grad.options()).copy_(out_grad);
          grad.narrow(1, first, outputs).copy_(sum_grad);
          base_grad.add(grad);
        }
      });
  return out;
}

}  // namespace riata
