// LibTorch's two attention kernels for a GPU. Calling them needs no CUDA header.

#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>

#include <mutex>
#include <tuple>

#include "base/random.h"
#include "ops/attention_kernels.h"

namespace riata {
namespace {

// These kernels draw from the device's generator, whose state no checkpoint then has to hold.
void seed_dropout(const AttentionCall& call) {
  if (call.dropout.rate == 0) return;
  at::Generator generator = at::globalContext().defaultGenerator(call.inputs.queries.device());
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(random_key(call.query_rows.key, call.dropout.site));
}

std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

}  // namespace

AttentionResult flash_attention(const AttentionCall& call) {
  seed_dropout(call);
  const auto saved = at::_flash_attention_forward(
      call.inputs.queries, call.inputs.keys, call.inputs.values, call.query_rows.device_offsets,
      call.key_rows.device_offsets, call.query_rows.longest, call.key_rows.longest,
      call.dropout.rate, call.causal, /*return_debug_mask=*/false, std::optional(call.scale));
  return {std::get<0>(saved), [call, saved](const at::Tensor& out_grad) {
            const auto& [out, log_sum, random_state, unused, debug_mask] = saved;
            AttentionTensors grads;
            std::tie(grads.queries, grads.keys, grads.values) = at::_flash_attention_backward(
                out_grad, call.inputs.queries, call.inputs.keys, call.inputs.values, out, log_sum,
                call.query_rows.device_offsets, call.key_rows.device_offsets,
                call.query_rows.longest, call.key_rows.longest, call.dropout.rate, call.causal,
                random_state, unused, call.scale);
            return grads;
          }};
}

AttentionResult memory_efficient_attention(const AttentionCall& call) {
  seed_dropout(call);
  const auto saved = at::_scaled_dot_product_efficient_attention(
      call.inputs.queries, call.inputs.keys, call.inputs.values, if_defined(call.inputs.bias),
      /*compute_log_sumexp=*/true, call.dropout.rate, call.causal, call.scale);
  return {std::get<0>(saved), [call, saved](const at::Tensor& out_grad) {
            const auto& [out, log_sum, seed, offset] = saved;
            AttentionTensors grads;
            std::tie(grads.queries, grads.keys, grads.values, grads.bias) =
                at::_scaled_dot_product_efficient_attention_backward(
                    out_grad, call.inputs.queries, call.inputs.keys, call.inputs.values,
                    call.inputs.bias, out, log_sum, seed, offset, call.dropout.rate,
                    {true, true, true, call.bias_needs_grad}, call.causal, call.scale);
            // The kernel never writes the blocks above the diagonal.
            if (call.causal && call.bias_needs_grad) grads.bias.tril_();
            return grads;
          }};
}

}  // namespace riata
