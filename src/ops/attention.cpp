#include "ops/attention.h"

#include <ATen/ops/cat.h>

#include "ops/attention_kernels.h"
#include "ops/device.h"

namespace riata {
namespace {

// FlashAttention's backward pass takes heads of up to 192 with dropout on every card.
bool suits_flash(const AttentionTensors& inputs) {
  const at::Tensor& queries = inputs.queries;
  return is_ampere_or_later(queries.device()) && queries.scalar_type() != at::kFloat &&
         !inputs.bias.defined() && queries.size(2) % 8 == 0 && queries.size(2) <= 192;
}

AttentionResult attend_with_equal_heads(const AttentionCall& call) {
  return call.inputs.queries.is_cpu() ? blocked_attention(call)
                                      : padded_attention(call, memory_efficient_attention);
}

AttentionResult attend(AttentionCall call) {
  if (suits_flash(call.inputs)) return flash_attention(call);
  const int64_t group = call.inputs.queries.size(1) / call.inputs.keys.size(1);
  if (group == 1) return attend_with_equal_heads(call);
  for (at::Tensor* shared : {&call.inputs.keys, &call.inputs.values}) {
    *shared = shared->unsqueeze(2).expand({-1, -1, group, -1}).flatten(1, 2).contiguous();
  }
  AttentionResult result = attend_with_equal_heads(call);
  result.backward = [group, repeated = std::move(result.backward)](const at::Tensor& out_grad) {
    AttentionTensors grads = repeated(out_grad);
    for (at::Tensor* shared : {&grads.keys, &grads.values}) {
      *shared = shared->unflatten(1, {-1, group}).sum(2);
    }
    return grads;
  };
  return result;
}

}  // namespace

Value self_attention(const Context& context, const Value& projected, const Attention& attention,
                     const Sequences& sequences, const Dropout& dropout, const Value& bias) {
  const int64_t size = attention.head_size;
  const auto parts =
      projected.data.unflatten(1, {-1, size})
          .split_with_sizes({attention.heads, attention.key_heads, attention.key_heads}, 1);
  AttentionResult result = attend({.inputs = {parts[0], parts[1], parts[2], bias.data},
                                   .query_rows = sequences,
                                   .key_rows = sequences,
                                   .scale = attention.scale,
                                   .causal = attention.causal,
                                   .dropout = dropout,
                                   .bias_needs_grad = bias.grad.wanted()});
  Value out = context.result(result.out.flatten(1), projected.grad.wanted() || bias.grad.wanted());
  context.on_backward(out, [size, backward = std::move(result.backward), bias_grad = bias.grad,
                            projected_grad = projected.grad](const at::Tensor& out_grad) {
    const AttentionTensors grads = backward(out_grad.unflatten(1, {-1, size}));
    projected_grad.add(at::cat({grads.queries, grads.keys, grads.values}, 1).flatten(1));
    bias_grad.add(grads.bias);
  });
  return out;
}

}  // namespace riata
