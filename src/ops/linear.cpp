#include "ops/linear.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "ops/dry_run.h"
#include "ops/launch.h"
#include "ops/matmul.h"

namespace riata {
namespace {

at::Tensor weight_of(const Linear& layer) {
  return layer.transposed ? layer.weight->value.t() : layer.weight->value;
}

bool is_trained(const Parameter* parameter) { return parameter != nullptr && parameter->trained; }

void apply(const Linear& layer, const at::Tensor& input, at::Tensor out) {
  matmul(std::move(out), input, weight_of(layer).t(), layer.bias_value());
}

bool has_gradient(const Value& input, const Linear& layer) {
  return input.grad.wanted() || layer.weight->trained || is_trained(layer.bias);
}

void add_layer_grads(const Linear& layer, const at::Tensor& input, const at::Tensor& out_grad,
                     double scale = 1) {
  layer.add_bias_grad(out_grad);
  if (!layer.weight->trained) return;
  matmul(layer.weight->grad, (layer.transposed ? input : out_grad).t(),
         layer.transposed ? out_grad : input, layer.weight->grad_so_far(), scale);
}

// Writes a table's trained rows over its frozen ones, and returns their tokens, if it has any.
at::Tensor place_trained_rows(const Parameter& table) {
  if (table.trained_rows == nullptr) return {};
  const at::Device device = table.value.device();
  at::Tensor tokens = upload(host_tensor(table.trained_tokens, device), device);
  table.value.index_copy_(0, tokens, table.trained_rows->value);
  return tokens;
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

void Linear::add_bias_grad(const at::Tensor& out_grad) const {
  if (is_trained(bias)) bias->add_grad(out_grad.sum(0, false, at::kFloat));
}

Value prepare_linear(const Context& context, const Value& input, const Linear& layer) {
  return context.result(at::empty({input.data.size(0), layer.outputs()}, input.data.options()),
                        has_gradient(input, layer));
}

Value linear(const Context& context, const Value& input, const Linear& layer) {
  const at::Tensor result = prepare_linear(context, input, layer).data;
  apply(layer, input.data, result);
  return record_linear(context, input, layer, result);
}

Value record_linear(const Context& context, const Value& input, const Linear& layer,
                    at::Tensor result) {
  Value out = context.result(std::move(result), has_gradient(input, layer));
  // A frozen layer doesn't need its input again.
  context.on_backward(out, [layer, saved = layer.weight->trained ? input.data : at::Tensor(),
                            type = input.data.scalar_type(), tape = context.tape(),
                            input_grad = input.grad](const at::Tensor& upstream) {
    const at::Tensor out_grad = upstream.to(type);
    if (layer.weight->trained || is_trained(layer.bias))
      tape->run_or_defer([=] { add_layer_grads(layer, saved, out_grad); });
    input_grad.add_in_place({out_grad.size(0), layer.inputs()}, out_grad.options(),
                            [&](const at::Tensor& grad, const at::Tensor& so_far) {
                              matmul(grad, out_grad, weight_of(layer), so_far);
                            });
  });
  return out;
}

Value add_lora(const Context& context, const Value& base, const Value& narrow,
               const std::vector<LoraOutput>& outputs, double scale) {
  // Calls `action` with each B, its columns of `wide`, and its columns of each of `narrows`.
  const auto for_each_output = [outputs](const auto& action, const at::Tensor& wide,
                                         const auto&... narrows) {
    for (int64_t i = 0; const auto& [b, first] : outputs) {
      const int64_t rank = b->value.size(1);
      action(*b, wide.narrow(1, first, b->value.size(0)), narrows.narrow(1, i * rank, rank)...);
      ++i;
    }
  };
  for_each_output([&](const Parameter& b, const at::Tensor& y,
                      const at::Tensor& x) { matmul(y, x, b.value.t(), y, scale); },
                  base.data, narrow.data);
  Value out = context.result(base.data, base.grad.wanted() || narrow.grad.wanted());
  context.on_backward(out, [=, base_grad = base.grad](const at::Tensor& out_grad) {
    base_grad.add(out_grad);
    const at::Tensor grad = at::empty(narrow.data.sizes(), out_grad.options());
    for_each_output(
        [&](Parameter& b, const at::Tensor& dy, const at::Tensor& x, const at::Tensor& dx) {
          add_layer_grads({&b}, x, dy, scale);
          matmul(dx, dy, b.value, {}, scale);
        },
        out_grad, narrow.data, grad);
    narrow.grad.add(grad);
  });
  return out;
}

Value embed(const Context& context, const at::Tensor& ids, Parameter& table, int64_t padding_id) {
  const at::Tensor tokens = place_trained_rows(table);
  Value out = context.result(table.value.index_select(0, ids), table.trained || tokens.defined());
  context.on_backward(out, [ids, tokens, padding_id, &table](const at::Tensor& out_grad) {
    at::Tensor grad = out_grad.to(at::kFloat);
    if (padding_id >= 0) grad = grad.masked_fill(ids.eq(padding_id).unsqueeze(1), 0);
    if (tokens.defined()) {
      return add_layer_grads({table.trained_rows}, grad,
                             ids.unsqueeze(1).eq(tokens).to(at::kFloat));
    }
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

at::Tensor head_logits(const Value& input, const Head& head) {
  const Linear& layer = head.layer;
  place_trained_rows(*layer.weight);
  const at::Tensor padded = at::empty({input.data.size(0), layer.outputs()}, input.data.options());
  apply(layer, input.data, padded);
  if (head.soft_cap > 0) padded.div_(head.soft_cap).tanh_().mul_(head.soft_cap);
  return padded.narrow(1, 0, layer.outputs() - layer.weight->padding);
}

at::Tensor head_loss(const Context& context, const Value& input, const Head& head,
                     const Labels& labels, double grad_scale, int64_t chunk_bytes) {
  const Linear& layer = head.layer;
  const at::Tensor tokens = place_trained_rows(*layer.weight);
  const at::Tensor& x = input.data;
  const int64_t rows = x.size(0);
  const int64_t width = layer.outputs();
  if (chunk_bytes == 0) chunk_bytes = int64_t{is_gpu(x.device()) ? 512 : 128} << 20;
  const double before = flops().done;
  const int64_t chunk = rows_per_chunk(rows, width, x.element_size(), chunk_bytes);
  const at::Tensor storage = at::empty({chunk, width}, x.options());
  const at::Tensor losses = at::empty({rows}, x.options().dtype(at::kFloat));
  const at::Tensor grad = input.grad.wanted() ? at::empty(x.sizes(), x.options()) : at::Tensor();
  const auto part_of = [&](const at::Tensor& all, int64_t first) {
    return all.narrow(0, first, std::min(chunk, rows - first));
  };
  int64_t stored = -1;  // the first row of the logits in `storage`
  const auto cross_entropy = [&](int64_t first, const at::Tensor& weights, double scale) {
    at::Tensor logits = storage.narrow(0, 0, part_of(x, first).size(0));
    if (std::exchange(stored, first) != first) apply(layer, part_of(x, first), logits);
    launch_typed(x, [&]<typename T>() {
      return kernels::CrossEntropy<T>{.items = logits.size(0),
                                      .vocabulary = static_cast<int>(width - layer.weight->padding),
                                      .width = static_cast<int>(width),
                                      .soft_cap = static_cast<float>(head.soft_cap),
                                      .logits = pointer<T>(storage),
                                      .labels = pointer<int64_t>(labels.ids) + first,
                                      .weights = pointer<float>(weights) + first,
                                      .grad_scale = static_cast<float>(scale),
                                      .losses = pointer<float>(losses) + first};
    });
    return logits;
  };
  at::Tensor weights = labels.weights;
  if (labels.judge.slopes) {
    // Backwards, so that the first chunk's logits serve the gradient too.
    for (int64_t first = (rows - 1) / chunk * chunk; first >= 0; first -= chunk)
      cross_entropy(first, weights, 0);
    weights = judge_rows(context, losses.neg(), labels.judge).neg();
    if (!context.training()) return {};
    flops().wasted +=
        (flops().done - before) * static_cast<double>(rows - chunk) / static_cast<double>(rows);
  }
  for (int64_t first = 0; first < rows; first += chunk) {
    const at::Tensor logits = cross_entropy(first, weights, context.training() ? grad_scale : 0);
    if (!context.training()) continue;
    const at::Tensor part = part_of(x, first);
    add_layer_grads(layer, part, logits);
    if (tokens.defined())
      add_layer_grads({layer.weight->trained_rows}, part, logits.index_select(1, tokens));
    if (grad.defined()) matmul(part_of(grad, first), logits, weight_of(layer));
  }
  flops().wasted += (flops().done - before) * static_cast<double>(layer.weight->padding) /
                    static_cast<double>(width);
  input.grad.add(grad);
  return labels.judge.slopes ? at::Tensor() : losses.sum(at::kDouble);
}

void judge_logits(const Context& context, const Value& logits, const Judge& judge,
                  double grad_scale) {
  const at::Tensor slopes = judge_rows(context, logits.data, judge);
  if (context.training()) logits.grad.add(slopes.mul(grad_scale).to(logits.data.scalar_type()));
}

}  // namespace riata
