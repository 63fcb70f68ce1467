#include "ops/positions.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include "ops/launch.h"

namespace riata {

at::Tensor rotary_cos_sin(const at::Tensor& positions, const std::vector<float>& frequencies) {
  const at::Tensor on_host = host_tensor(frequencies, positions.device());
  const at::Tensor angles = positions.to(at::kFloat).outer(upload(on_host, positions.device()));
  return at::cat({angles.cos(), angles.sin()}, 1);
}

void rotate(const at::Tensor& rows, int64_t heads, const at::Tensor& cos_sin, bool backward) {
  launch_typed(rows, [&]<typename T>() {
    return kernels::Rotate<T>{.items = rows.size(0),
                              .stride = rows.size(1),
                              .heads = static_cast<int>(heads),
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
