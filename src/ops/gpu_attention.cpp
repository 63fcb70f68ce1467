// LibTorch's two attention kernels for a GPU. Calling them needs no CUDA header.

#include <ATen/Context.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>

#include <array>
#include <mutex>
#include <tuple>

#include "base/numbers.h"
#include "base/random.h"
#include "ops/attention_kernels.h"
#include "ops/device.h"

namespace riata {
namespace {

// FlashAttention counts the keys to each side of the query's own.
std::array<std::optional<int64_t>, 2> window_of(const AttentionCall& call) {
  if (call.window == 0) return {};
  return {call.window - 1, 0};
}

std::optional<at::Tensor> if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

// What a kernel allocates, for a dry run. Its backward pass has a workspace of so many floats.
AttentionResult without_data(const AttentionCall& call, int64_t workspace) {
  const auto like = [](const at::Tensor& other) {
    return at::empty(other.sizes(), other.options());
  };
  const AttentionTensors& in = call.inputs;
  std::vector<at::Tensor> saved = call.saved;
  const at::TensorOptions fp32 = in.queries.options().dtype(at::kFloat);
  if (saved.empty()) {
    const at::IntArrayRef of_heads = in.queries.sizes().slice(0, in.queries.dim() - 1);
    saved = {like(in.queries), call.sinks.defined() ? at::empty(of_heads, fp32) : at::Tensor(),
             at::empty(of_heads, fp32)};
  }
  return {
      saved[0],
      [=, kept = saved, bias_needs_grad = call.bias_needs_grad](const at::Tensor& /*out_grad*/) {
        const at::Tensor scratch = at::empty({workspace}, fp32);
        return AttentionTensors{like(in.queries), like(in.keys), like(in.values),
                                bias_needs_grad ? like(in.bias) : at::Tensor()};
      },
      saved[1], saved};
}

// Makes FlashAttention's results those of a softmax with sinks, from which its backward pass then
// gives the right gradients. `log_sums` is [heads, rows]. Returns the sinks' shares.
at::Tensor add_sinks(const at::Tensor& sinks, const at::Tensor& out, const at::Tensor& log_sums) {
  if (!sinks.defined()) return {};
  const at::Tensor lead = log_sums.t().sub(sinks);
  out.mul_(lead.sigmoid().unsqueeze(2));
  log_sums.copy_(log_sums.logaddexp(sinks.unsqueeze(1)));
  return lead.neg().sigmoid();
}

// FlashAttention sums the queries' gradient in fp32, with 128 spare rows for each example and heads
// rounded up, and writes those of keys and values for every head. cuDNN, which may stand in for it,
// has room for all three in fp32, for a whole bucket of rows.
int64_t flash_workspace(const AttentionCall& call) {
  const AttentionTensors& in = call.inputs;
  const int64_t heads = in.queries.size(1);
  const int64_t size = in.queries.size(2);
  const bool shares_keys = in.keys.size(1) < heads;
  const int64_t flash =
      (in.queries.size(0) + 128 * call.query_rows.count()) * heads * (round_up(size, 32) + 1) +
      (shares_keys ? in.keys.size(0) * heads * size : 0);
  if (gpu_generation(in.queries.device()) < kHopper || !suits_cudnn(size)) return flash;
  return std::max(flash,
                  cudnn_rows(in.queries.size(0)) * heads * ((shares_keys ? 3 : 1) * size + 1));
}

}  // namespace

void seed_dropout(const AttentionCall& call) {
  if (call.dropout.rate == 0 || call.inputs.queries.is_meta()) return;
  at::Generator generator = at::globalContext().defaultGenerator(call.inputs.queries.device());
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(random_key(call.query_rows.key, call.dropout.site));
}

AttentionResult flash_attention(const AttentionCall& call) {
  if (call.inputs.queries.is_meta()) return without_data(call, flash_workspace(call));
  const auto window = window_of(call);
  std::vector<at::Tensor> saved = call.saved;
  if (saved.empty()) {
    seed_dropout(call);
    const auto [out, log_sums, random_state, unused, debug_mask] = at::_flash_attention_forward(
        call.inputs.queries, call.inputs.keys, call.inputs.values, call.query_rows.device_offsets,
        call.key_rows.device_offsets, call.query_rows.longest, call.key_rows.longest,
        call.dropout.rate, call.causal, /*return_debug_mask=*/false, std::optional(call.scale),
        window[0], window[1]);
    saved = {out, log_sums, random_state, unused, add_sinks(call.sinks, out, log_sums)};
  }
  return {saved[0],
          [call, saved, window](const at::Tensor& out_grad) {
            AttentionTensors grads;
            std::tie(grads.queries, grads.keys, grads.values) = at::_flash_attention_backward(
                out_grad, call.inputs.queries, call.inputs.keys, call.inputs.values, saved[0],
                saved[1], call.query_rows.device_offsets, call.key_rows.device_offsets,
                call.query_rows.longest, call.key_rows.longest, call.dropout.rate, call.causal,
                saved[2], saved[3], call.scale, window[0], window[1]);
            return grads;
          },
          saved[4], saved};
}

AttentionResult memory_efficient_attention(const AttentionCall& call) {
  if (call.inputs.queries.is_meta()) return without_data(call, call.inputs.queries.numel());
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
