#include "ops/products.h"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "ops/cpu/matmul.h"
#include "ops/launch.h"

namespace riata {
namespace {

// Copying a panel doesn't pay for fewer rows or columns than these.
constexpr int64_t kFewestForOwnProduct = 16;

Factor factor(const at::Tensor& matrix) {
  if (matrix.stride(0) != 1 && matrix.stride(1) != 1) throw Error("a matrix has gaps both ways");
  return {matrix.const_data_ptr<float>(), matrix.stride(0), matrix.stride(1)};
}

// out = start + a b. `start` is undefined, a bias, or `out` itself. `out` may be fp32 while the
// factors have 16 bits.
void multiply(at::Tensor out, const at::Tensor& a, const at::Tensor& b,
              const at::Tensor& start = {}) {
  if (a.is_cpu() && a.scalar_type() != at::kFloat) {
    // Without special instructions, 16-bit products on a CPU are up to 80 times slower.
    const at::Tensor wide = out.to(at::kFloat);
    const bool has_bias = start.defined() && !start.is_same(out);
    multiply(wide, a.to(at::kFloat), b.to(at::kFloat),
             has_bias ? start.to(at::kFloat) : (start.defined() ? wide : start));
    out.copy_(wide);
  } else if (a.is_cpu() && std::min(out.size(0), out.size(1)) >= kFewestForOwnProduct &&
             a.size(1) > 0) {
    multiply_on_cpu({.rows = out.size(0),
                     .columns = out.size(1),
                     .depth = a.size(1),
                     .a = factor(a),
                     .b = factor(b),
                     .out = out.data_ptr<float>(),
                     .out_stride = out.stride(0),
                     .start = start.defined() ? factor(start.expand_as(out)) : Factor{}});
  } else if (out.scalar_type() != a.scalar_type()) {
    at::addmm_out(out, out, a, b, out.scalar_type(), start.defined() ? 1 : 0, 1);
  } else if (start.defined()) {
    at::addmm_out(out, start, a, b);
  } else {
    at::mm_out(out, a, b);
  }
}

at::Tensor as_outputs_by_inputs(const Linear& layer, const at::Tensor& matrix) {
  return layer.transposed ? matrix.t() : matrix;
}

at::Tensor weight_of(const Linear& layer) {
  return as_outputs_by_inputs(layer, layer.weight->value);
}

bool is_trained(const Parameter* parameter) { return parameter != nullptr && parameter->trained; }

void apply(const Linear& layer, const at::Tensor& input, at::Tensor out) {
  multiply(std::move(out), input, weight_of(layer).t(),
           layer.bias != nullptr ? layer.bias->value : at::Tensor());
}

void add_layer_grads(const Linear& layer, const at::Tensor& input, const at::Tensor& out_grad) {
  if (layer.weight->trained) {
    const at::Tensor& grad = layer.weight->grad;
    const at::Tensor so_far = std::exchange(layer.weight->fresh, false) ? at::Tensor() : grad;
    if (layer.transposed) {
      multiply(grad, input.t(), out_grad, so_far);
    } else {
      multiply(grad, out_grad.t(), input, so_far);
    }
  }
  if (is_trained(layer.bias)) layer.bias->add_grad(out_grad.sum(0, false, at::kFloat));
}

// A frozen layer doesn't need its input again.
std::function<void(const at::Tensor&)> backward_rule(const Linear& layer, const Value& input) {
  return [layer, saved = layer.weight->trained ? input.data : at::Tensor(),
          input_grad = input.grad](const at::Tensor& out_grad) {
    add_layer_grads(layer, saved, out_grad);
    if (!input_grad.wanted()) return;
    const at::Tensor weight = weight_of(layer);
    const at::Tensor grad = at::empty({out_grad.size(0), weight.size(1)}, out_grad.options());
    multiply(grad, out_grad, weight);
    input_grad.add(grad);
  };
}

// Every chunk reads the whole head three times, so chunks are few and of equal size.
int64_t rows_per_chunk(int64_t rows, int64_t vocabulary, int64_t element_size,
                       int64_t chunk_bytes) {
  const int64_t most = std::max<int64_t>(chunk_bytes / (vocabulary * element_size), 1);
  rows = std::max<int64_t>(rows, 1);
  const int64_t even = divide_up(rows, divide_up(rows, most));
  return std::min({round_up(even, 8), most, rows});
}

}  // namespace

Value linear(const Context& context, const Value& input, const Linear& layer) {
  const at::Tensor& x = input.data;
  Value out =
      context.result(at::empty({x.size(0), weight_of(layer).size(0)}, x.options()),
                     input.grad.wanted() || layer.weight->trained || is_trained(layer.bias));
  apply(layer, x, out.data);
  context.on_backward(out, backward_rule(layer, input));
  return out;
}

Value add_linear(const Context& context, const Value& base, int64_t first, const Value& input,
                 Parameter& matrix) {
  const int64_t columns = matrix.value.size(0);
  const at::Tensor changed = base.data.narrow(1, first, columns);
  multiply(changed, input.data, matrix.value.t(), changed);
  Value out =
      context.result(base.data, base.grad.wanted() || input.grad.wanted() || matrix.trained);
  context.on_backward(out, [=, rule = backward_rule({&matrix}, input),
                            base_grad = base.grad](const at::Tensor& out_grad) {
    base_grad.add(out_grad);
    rule(out_grad.narrow(1, first, columns));
  });
  return out;
}

Value embed(const Context& context, const at::Tensor& ids, Parameter& table, int64_t padding_id) {
  Value out = context.result(table.value.index_select(0, ids), table.trained);
  context.on_backward(out, [ids, padding_id, &table](const at::Tensor& out_grad) {
    at::Tensor grad = out_grad.to(at::kFloat);
    if (padding_id >= 0) grad = grad.masked_fill(ids.eq(padding_id).unsqueeze(1), 0);
    table.zero_grad_if_fresh();
    table.grad.index_add_(0, ids, grad);
  });
  return out;
}

Value select_rows(const Context& context, const Value& input, const at::Tensor& rows) {
  Value out = context.result(input.data.index_select(0, rows), input.grad.wanted());
  context.on_backward(out, [rows, shape = input.data.sizes().vec(),
                            input_grad = input.grad](const at::Tensor& out_grad) {
    input_grad.add(at::zeros(shape, out_grad.options()).index_copy_(0, rows, out_grad));
  });
  return out;
}

at::Tensor head_loss(const Context& context, const Value& input, const Linear& head,
                     const at::Tensor& labels, double grad_scale, int64_t chunk_bytes) {
  const at::Tensor& x = input.data;
  const int64_t rows = x.size(0);
  const int64_t vocabulary = weight_of(head).size(0);
  if (chunk_bytes == 0) chunk_bytes = logit_chunk_bytes(x.is_cuda());
  const int64_t chunk = rows_per_chunk(rows, vocabulary, x.element_size(), chunk_bytes);
  // Aligned rows let a vocabulary of any size use the fast matrix kernels.
  const int64_t stride = round_up(vocabulary, 64);
  const at::Tensor storage = at::empty({chunk, stride}, x.options());
  const at::Tensor losses = at::empty({rows}, x.options().dtype(at::kFloat));
  const at::Tensor grad = input.grad.wanted() ? at::empty(x.sizes(), x.options()) : at::Tensor();
  for (int64_t first = 0; first < rows; first += chunk) {
    const int64_t count = std::min(chunk, rows - first);
    const at::Tensor part = x.narrow(0, first, count);
    const at::Tensor logits = storage.narrow(0, 0, count).narrow(1, 0, vocabulary);
    apply(head, part, logits);
    launch_typed(x, [&]<typename T>() {
      return kernels::CrossEntropy<T>{
          .items = count,
          .width = static_cast<int>(vocabulary),
          .stride = stride,
          .logits = pointer<T>(storage),
          .labels = pointer<int64_t>(labels) + first,
          .grad_scale = context.training() ? static_cast<float>(grad_scale) : 0,
          .losses = pointer<float>(losses) + first};
    });
    if (!context.training()) continue;
    add_layer_grads(head, part, logits);
    if (grad.defined()) multiply(grad.narrow(0, first, count), logits, weight_of(head));
  }
  input.grad.add(grad);
  return losses.sum(at::kDouble);
}

}  // namespace riata
