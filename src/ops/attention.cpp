#include "ops/attention.h"

#include <ATen/ops/cat.h>

#include "base/build.h"
#include "ops/attention_kernels.h"
#include "ops/device.h"
#include "ops/dry_run.h"
#include "ops/fast_paths.h"
#include "ops/key_value_cache.h"

namespace riata {
namespace {

bool can_use_flash(const AttentionCall& call) {
  const at::Tensor& queries = call.inputs.queries;
  return gpu_generation(queries.device()) >= kAmpere && queries.scalar_type() != at::kFloat &&
         !call.inputs.bias.defined() && call.soft_cap == 0 &&
         suits_flash(queries.size(2), call.dropout.rate > 0);
}

// Its dropout couldn't be checked against FlashAttention's, which draws other masks.
[[maybe_unused]] bool can_use_cudnn(const AttentionCall& call) {
  const AttentionTensors& in = call.inputs;
  return takes(FastPath::kCudnn) && in.queries.is_cuda() && can_use_flash(call) &&
         call.window == 0 && !call.sinks.defined() && suits_cudnn(in.queries.size(2)) &&
         call.dropout.rate == 0 && in.queries.is_alias_of(in.keys);
}

AttentionResult choose_kernel(AttentionCall call) {
  if (!is_gpu(call.inputs.queries.device())) return blocked_attention(call);
  if constexpr (kWithCudnn) {
    if (can_use_cudnn(call)) return cudnn_attention(call);
  }
  if (can_use_flash(call)) return flash_attention(call);
  if (call.window > 0 || call.soft_cap > 0 || call.sinks.defined()) return tiled_attention(call);
  const int64_t group = call.inputs.queries.size(1) / call.inputs.keys.size(1);
  if (group == 1) return padded_attention(call, memory_efficient_attention);
  for (at::Tensor* shared : {&call.inputs.keys, &call.inputs.values}) {
    *shared = shared->unsqueeze(2).expand({-1, -1, group, -1}).flatten(1, 2).contiguous();
  }
  AttentionResult result = padded_attention(call, memory_efficient_attention);
  result.backward = [group, repeated = std::move(result.backward)](const at::Tensor& out_grad) {
    AttentionTensors grads = repeated(out_grad);
    for (at::Tensor* shared : {&grads.keys, &grads.values}) {
      *shared = shared->unflatten(1, {-1, group}).sum(2);
    }
    return grads;
  };
  return result;
}

// Two matmuls forward and four back, where the scores are also worked out again.
AttentionResult attend(const AttentionCall& call) {
  double a_matmul = 0;
  for (int64_t i = 0; i < call.query_rows.count(); ++i) {
    const int64_t beyond = call.first_seen(call.key_rows.length(i) - 1);
    a_matmul +=
        static_cast<double>(call.query_rows.length(i) * call.key_rows.length(i) - beyond * beyond);
  }
  a_matmul *= static_cast<double>((call.causal ? 1 : 2) * call.inputs.queries.size(1) *
                                  call.inputs.queries.size(2));
  if (call.saved.empty()) flops().done += 2 * a_matmul;
  AttentionResult result = choose_kernel(call);
  return {result.out,
          [a_matmul, backward = std::move(result.backward)](const at::Tensor& out_grad) {
            flops().done += 5 * a_matmul;
            flops().wasted += a_matmul;
            return backward(out_grad);
          },
          result.sink_shares, result.saved};
}

// A sink that rises takes its share from every other key, and so shrinks the output.
void record_sinks(const Context& context, const Value& out, const AttentionResult& result,
                  Parameter& sinks, int64_t first_head) {
  context.on_backward(out, [&sinks, first_head, grad = out.grad, kept = result.out,
                            shares = result.sink_shares](const at::Tensor& out_grad) {
    const at::Tensor along = out_grad.view(kept.sizes()).mul(kept).sum(2, false, at::kFloat);
    sinks.zero_grad_if_fresh();
    sinks.grad.narrow(0, first_head, shares.size(1)).sub_(along.mul_(shares).sum(0));
    grad.add(out_grad);
  });
}

}  // namespace

AttentionResult attend_plainly(
    const AttentionCall& call, at::ScalarType type,
    const std::function<void(const at::Tensor&, const at::Tensor&)>& forward,
    AttentionTensors (*backward)(const AttentionCall&, const at::Tensor&)) {
  const at::Tensor& queries = call.inputs.queries;
  std::vector<at::Tensor> saved = call.saved;
  if (saved.empty()) {
    const at::Tensor out = at::empty(queries.sizes(), queries.options().dtype(type));
    const at::Tensor shares = call.sinks.defined()
                                  ? at::empty({out.size(0), out.size(1)}, call.sinks.options())
                                  : at::Tensor();
    forward(out, shares);
    saved = {out.to(queries.scalar_type()), shares};
  }
  AttentionCall again = call;
  again.saved.clear();
  return {saved[0], std::bind_front(backward, std::move(again)), saved[1], saved};
}

Value self_attention(const Context& context, const Value& projected, const Attention& attention,
                     const Sequences& rows, const Dropout& dropout, const Positions& positions) {
  const int64_t size = attention.head_size;
  const auto turn = [attention, rotation = positions.rotation](const at::Tensor& all,
                                                               bool backward) {
    if (!rotation.cos_sin.defined()) return;
    rotate(all, attention.heads + attention.key_heads, attention.head_size, rotation.cos_sin,
           backward);
    if (rotation.query_scale.defined())
      all.narrow(1, 0, attention.heads * attention.head_size).mul_(rotation.query_scale);
  };
  turn(projected.data, /*backward=*/false);
  const auto parts =
      projected.data.unflatten(1, {-1, size})
          .split_with_sizes({attention.heads, attention.key_heads, attention.key_heads}, 1);
  const AttentionTensors inputs{parts[0], parts[1], parts[2], positions.bias.data};
  if (KeyValueCache* cache = context.cache(); cache != nullptr && attention.causal) {
    if (cache->is_filled()) return {cache->attend(context.unit(), inputs, attention).flatten(1)};
    cache->fill(context.unit(), inputs, rows, attention.window);
  }
  const Gradient& bias_grad = positions.bias.grad;
  // A window that hides nothing needn't keep a faster kernel out.
  const int64_t window = attention.window < rows.longest ? attention.window : 0;
  AttentionCall call{inputs,
                     rows,
                     rows,
                     attention.scale,
                     attention.causal,
                     dropout,
                     bias_grad.wanted(),
                     window,
                     attention.soft_cap};
  if (attention.sinks != nullptr)
    call.sinks = attention.sinks->value.narrow(0, attention.first_head, attention.heads)
                     .to(at::kFloat, false, /*copy=*/true);
  if (context.kept_attention != nullptr) call.saved = std::exchange(*context.kept_attention, {});
  AttentionResult result = attend(call);
  if (context.kept_attention != nullptr && call.saved.empty())
    *context.kept_attention = result.saved;
  const bool trains_sinks = attention.sinks != nullptr && attention.sinks->trained;
  Value out = context.result(result.out.flatten(1),
                             projected.grad.wanted() || bias_grad.wanted() || trains_sinks);
  context.on_backward(out, [=, backward = std::move(result.backward),
                            projected_grad = projected.grad](const at::Tensor& out_grad) {
    const AttentionTensors grads = backward(out_grad.unflatten(1, {-1, size}));
    const at::Tensor joined = at::cat({grads.queries, grads.keys, grads.values}, 1).flatten(1);
    turn(joined, /*backward=*/true);
    projected_grad.add(joined);
    bias_grad.add(grads.bias);
  });
  if (trains_sinks) record_sinks(context, out, result, *attention.sinks, attention.first_head);
  return out;
}

Value cross_attention(const Context& context, const Value& queries, const Sequences& query_rows,
                      const Value& keys_and_values, const Sequences& key_rows,
                      const Attention& attention, const Dropout& dropout) {
  const int64_t size = attention.head_size;
  const auto halves = keys_and_values.data.unflatten(1, {-1, size}).chunk(2, 1);
  AttentionResult result = attend({{queries.data.unflatten(1, {-1, size}), halves[0], halves[1]},
                                   query_rows,
                                   key_rows,
                                   attention.scale,
                                   /*causal=*/false,
                                   dropout});
  Value out =
      context.result(result.out.flatten(1), queries.grad.wanted() || keys_and_values.grad.wanted());
  context.on_backward(out, [size, backward = std::move(result.backward), query_grad = queries.grad,
                            key_grad = keys_and_values.grad](const at::Tensor& out_grad) {
    const AttentionTensors grads = backward(out_grad.unflatten(1, {-1, size}));
    query_grad.add(grads.queries.flatten(1).contiguous());
    key_grad.add(at::cat({grads.keys, grads.values}, 1).flatten(1));
  });
  return out;
}

}  // namespace riata
