#include "ops/delta_net.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "ops/delta_rule.h"
#include "ops/key_value_cache.h"
#include "ops/launch.h"

namespace riata {
namespace {

using kernels::kTaps;

// As the kernels take them.
at::Tensor taps_of(const Parameter& weight) {
  const at::Tensor taps = weight.value.squeeze(1).flip(1).t();
  return at::constant_pad_nd(taps, {0, 0, 0, kTaps - taps.size(0)}).contiguous();
}

// Given `out_grad`, it takes that back through the SiLU instead, in place.
at::Tensor convolve(const at::Tensor& input, const at::Tensor& taps, const at::Tensor& positions,
                    const at::Tensor& out_grad = {}) {
  at::Tensor result = out_grad.defined() ? out_grad : at::empty(input.sizes(), input.options());
  launch_typed(input, [&]<typename T>() {
    return kernels::Convolve<T>{.items = input.size(0),
                                .width = static_cast<int>(input.size(1)),
                                .positions = pointer<int64_t>(positions),
                                .taps = pointer<T>(taps),
                                .input = pointer<T>(input),
                                .out_grad = pointer<T>(out_grad),
                                .result = pointer<T>(result)};
  });
  return result;
}

// It overwrites `out_grad`.
void convolve_backward(const Value& input, Parameter& weight, const at::Tensor& positions,
                       const at::Tensor& out_grad) {
  const at::Tensor& x = input.data;
  const at::Tensor taps = taps_of(weight);
  const at::Tensor sum_grad = convolve(x, taps, positions, out_grad);
  const int64_t groups = divide_up(x.size(0), kernels::ConvolveBackward<float>::kGroup);
  const at::Tensor partials =
      weight.trained ? at::zeros({groups, kTaps, x.size(1)}, x.options().dtype(at::kFloat))
                     : at::Tensor();
  const at::Tensor grad = at::empty(x.sizes(), x.options());
  launch_typed(x, [&]<typename T>() {
    return kernels::ConvolveBackward<T>{.items = groups,
                                        .rows = x.size(0),
                                        .width = static_cast<int>(x.size(1)),
                                        .positions = pointer<int64_t>(positions),
                                        .taps = pointer<T>(taps),
                                        .input = pointer<T>(x),
                                        .sum_grad = pointer<T>(sum_grad),
                                        .input_grad = pointer<T>(grad),
                                        .partials = pointer<float>(partials)};
  });
  input.grad.add(grad);
  if (weight.trained)
    weight.add_grad(partials.sum(0).narrow(0, 0, weight.value.size(2)).t().flip(1).unsqueeze(1));
}

// Each is [rows, heads], in fp32.
struct Gates {
  at::Tensor rates, steps, speeds, log_decays;

  Gates(const at::Tensor& logits, const DeltaHeads& heads) {
    const auto halves = logits.to(at::kFloat).chunk(2, 1);
    rates = halves[0].sigmoid();
    steps = halves[1].add(heads.step_bias->value);
    speeds = heads.log_speed->value.to(at::kFloat).exp().neg_();
    log_decays = at::softplus(steps).mul_(speeds);
  }
};

DeltaTensors by_head(const at::Tensor& mixed, const at::Tensor& log_decays, const at::Tensor& rates,
                     const DeltaHeads& heads) {
  const auto parts = mixed.split_with_sizes({heads.keys(), heads.keys(), heads.values()}, 1);
  return {
      parts[0].unflatten(1, {heads.key_heads, -1}), parts[1].unflatten(1, {heads.key_heads, -1}),
      parts[2].unflatten(1, {heads.value_heads, -1}), log_decays.unsqueeze(2), rates.unsqueeze(2)};
}

at::Tensor starts_example(const at::Tensor& positions) { return positions.eq(0).unsqueeze(1); }

// Wiping the state at each example's start makes the packed rows one sequence, with no padding.
DeltaTensors scan_inputs(const at::Tensor& projected, const Gates& gates, const DeltaHeads& heads,
                         const at::Tensor& positions) {
  return by_head(convolve(projected, taps_of(*heads.convolution), positions),
                 gates.log_decays.masked_fill(starts_example(positions), kForgetAll), gates.rates,
                 heads);
}

// The convolution is worked out again, since its result is the layer's widest tensor.
void delta_net_backward(const Value& projected, const Value& logits, const DeltaHeads& heads,
                        const at::Tensor& positions, const at::Tensor& states,
                        const at::Tensor& out_grad) {
  const Gates gates(logits.data, heads);
  const at::Tensor mixed_grad = at::empty(projected.data.sizes(), projected.data.options());
  const at::Tensor by_decays = at::empty(gates.rates.sizes(), gates.rates.options());
  const at::Tensor by_rates = at::empty(gates.rates.sizes(), gates.rates.options());
  delta_scan_backward(scan_inputs(projected.data, gates, heads, positions), states,
                      out_grad.unflatten(1, {heads.value_heads, -1}),
                      by_head(mixed_grad, by_decays, by_rates, heads));
  convolve_backward(projected, *heads.convolution, positions, mixed_grad);

  by_decays.masked_fill_(starts_example(positions), 0);
  const at::Tensor by_steps = gates.steps.sigmoid().mul_(gates.speeds).mul_(by_decays);
  by_rates.mul_(gates.rates).mul_(gates.rates.neg().add_(1));
  logits.grad.add(at::cat({by_rates, by_steps}, 1).to(logits.data.scalar_type()));
  if (heads.step_bias->trained) heads.step_bias->add_grad(by_steps.sum(0));
  if (heads.log_speed->trained) heads.log_speed->add_grad(by_decays.mul_(gates.log_decays).sum(0));
}

// A prompt at a time, since the cache needs the state that each ends in.
void start_generating(KeyValueCache::Recurrent& kept, const at::Tensor& projected,
                      const DeltaTensors& in, const Sequences& rows, const at::Tensor& out) {
  std::vector<at::Tensor> last_rows, states;
  for (int64_t i = 0; i < rows.count(); ++i) {
    const auto own = [&](const at::Tensor& all) {
      return all.narrow(0, rows.offsets[i], rows.length(i));
    };
    const DeltaTensors prompt{own(in.queries), own(in.keys), own(in.values), own(in.log_decays),
                              own(in.rates)};
    states.push_back(delta_scan(prompt, own(out))[-1].clone());
    const at::Tensor last = own(projected).slice(0, -kTaps);
    last_rows.push_back(at::constant_pad_nd(last, {0, 0, kTaps - last.size(0), 0}));
  }
  kept = {at::stack(last_rows), at::stack(states)};
}

at::Tensor generate(KeyValueCache::Recurrent& kept, const at::Tensor& projected, const Gates& gates,
                    const DeltaHeads& heads) {
  kept.last_rows = at::cat({kept.last_rows.slice(1, 1), projected.unsqueeze(1)}, 1);
  const at::Tensor taps = taps_of(*heads.convolution).flip(0).to(at::kFloat);
  const at::Tensor mixed = at::silu(kept.last_rows.mul(taps).sum(1));
  return delta_step(by_head(mixed, gates.log_decays, gates.rates, heads), kept.states);
}

}  // namespace

Value delta_net(const Context& context, const Value& projected, const Value& logits,
                const DeltaHeads& heads, const Sequences& rows) {
  const at::Tensor& x = projected.data;
  const Gates gates(logits.data, heads);
  Value out = context.result(at::empty({x.size(0), heads.values()}, x.options()),
                             projected.grad.wanted() || logits.grad.wanted() ||
                                 heads.convolution->trained || heads.log_speed->trained);
  const at::Tensor results = out.data.unflatten(1, {heads.value_heads, -1});
  KeyValueCache* cache = context.cache();
  if (cache != nullptr && cache->is_filled()) {
    results.copy_(generate(cache->recurrent(context.unit()), x, gates, heads));
    return out;
  }
  const DeltaTensors in = scan_inputs(x, gates, heads, rows.position);
  if (cache != nullptr) {
    start_generating(cache->recurrent(context.unit()), x, in, rows, results);
    return out;
  }
  context.on_backward(out, std::bind_front(delta_net_backward, projected, logits, heads,
                                           rows.position, delta_scan(in, results)));
  return out;
}

}  // namespace riata
