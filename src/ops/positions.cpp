#include "ops/positions.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "ops/launch.h"

namespace riata {

Rotation rotation_of(const Rotary& rotary, const Sequences& rows, const at::Tensor& positions) {
  const at::Device device = positions.device();
  const auto on_device = [&](const auto& values) {
    return upload(host_tensor(values, device), device);
  };
  at::Tensor frequencies = on_device(rotary.frequencies).unsqueeze(0);
  if (!rotary.long_frequencies.empty()) {
    // By each example's own length, so that its neighbours in a micro-batch don't matter.
    std::vector<int64_t> is_long(rows.count());
    for (int64_t i = 0; i < rows.count(); ++i) is_long[i] = rows.length(i) > rotary.context ? 1 : 0;
    const at::Tensor choice =
        on_device(is_long).index_select(0, rows.example).maximum(positions.ge(rotary.context));
    frequencies = at::cat({frequencies, on_device(rotary.long_frequencies).unsqueeze(0)})
                      .index_select(0, choice);
  }
  const at::Tensor column = positions.to(at::kFloat).unsqueeze(1);
  const at::Tensor angles = column.mul(frequencies);
  Rotation rotation{at::cat({angles.cos(), angles.sin()}, 1)};
  if (rotary.magnitude != 1) rotation.cos_sin.mul_(rotary.magnitude);
  if (rotary.query_growth != 0) {
    rotation.query_scale =
        column.div(rotary.context, "floor").log1p_().mul_(rotary.query_growth).add_(1);
  }
  return rotation;
}

void rotate(const at::Tensor& rows, int64_t heads, int64_t head_size, const at::Tensor& cos_sin,
            bool backward) {
  launch_typed(rows, [&]<typename T>() {
    return kernels::Rotate<T>{.items = rows.size(0),
                              .stride = rows.size(1),
                              .heads = static_cast<int>(heads),
                              .head_size = static_cast<int>(head_size),
                              .half = static_cast<int>(cos_sin.size(1) / 2),
                              .cos_sin = pointer<float>(cos_sin),
                              .direction = backward ? -1.0F : 1.0F,
                              .rows = pointer<T>(rows)};
  });
}

Value bias_by_offset(const Context& context, const Value& offsets) {
  const int64_t count = offsets.data.size(0);
  const int64_t length = (count + 1) / 2;
  // The last query sees the first window of offsets, and each earlier one the next window.
  Value bias =
      context.result(offsets.data.t().contiguous().unfold(1, length, 1).flip(1).contiguous(),
                     offsets.grad.wanted());
  context.on_backward(bias, [=, offsets_grad = offsets.grad](const at::Tensor& grad) {
    // Reading rows of 2 * length as rows of one less lines each diagonal up in a column.
    const at::Tensor wide = at::constant_pad_nd(grad.flip(1), {0, length}).flatten(1);
    const at::Tensor sheared = wide.narrow(1, 0, length * count).unflatten(1, {length, count});
    offsets_grad.add(sheared.sum(1).t().contiguous());
  });
  return bias;
}

}  // namespace riata
