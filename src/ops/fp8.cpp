#include "ops/fp8.h"

#include <ATen/ops/empty.h>

#include <limits>

#include "ops/dry_run.h"
#include "ops/launch.h"
#include "ops/matmul.h"

namespace riata {
namespace {

template <typename Format>
at::Tensor scale_for(const at::Tensor& matrix) {
  const int64_t blocks = divide_up(matrix.numel(), kernels::kFlatBlock);
  const at::Tensor largest = at::empty({blocks}, matrix.options().dtype(at::kFloat));
  at::Tensor scale = at::empty({}, largest.options());
  launch(matrix.device(),
         {kernels::LargestMagnitudes{blocks, matrix.numel(), pointer<at::BFloat16>(matrix),
                                     pointer<float>(largest)}});
  launch(matrix.device(),
         {kernels::ChooseScale{1, static_cast<int>(blocks), pointer<float>(largest),
                               std::numeric_limits<Format>::max(), pointer<float>(scale)}});
  return scale;
}

template <typename Format>
Fp8Forms round_to(const at::Tensor& matrix, Fp8Layouts layouts) {
  using Quantize = kernels::Quantize<Format>;
  const int64_t rows = matrix.size(0);
  const int64_t width = matrix.size(1);
  const int64_t padded_rows = round_up(rows, kFp8Depth);
  const at::Tensor scale = scale_for<Format>(matrix);
  const auto form = [&](Fp8Layouts unless, at::IntArrayRef shape) {
    return layouts == unless ? Fp8Matrix()
                             : Fp8Matrix{at::empty(shape, matrix.options().dtype<Format>()), scale};
  };
  const auto bits = [](const Fp8Matrix& of) {
    return reinterpret_cast<kernels::Fp8<Format>*>(pointer<Format>(of.data));
  };
  Fp8Forms forms{form(Fp8Layouts::kTransposed, {rows, width}),
                 form(Fp8Layouts::kStraight, {width, padded_rows})};
  launch(matrix.device(), {Quantize{.items = divide_up(padded_rows, Quantize::kTileRows) *
                                             divide_up(width, Quantize::kTileColumns),
                                    .rows = rows,
                                    .padded_rows = padded_rows,
                                    .width = static_cast<int>(width),
                                    .values = pointer<at::BFloat16>(matrix),
                                    .scale = pointer<float>(scale),
                                    .straight = bits(forms.straight),
                                    .transposed = bits(forms.transposed)}});
  return forms;
}

// out = start + a b^T, with `start` as in `matmul`.
void fp8_matmul(const at::Tensor& out, const Fp8Matrix& a, const Fp8Matrix& b,
                const at::Tensor& start) {
  if (out.is_meta() ? is_gpu(out.device()) : out.is_cuda() && takes(FastPath::kFp8)) {
    flops().done += 2 * static_cast<double>(out.numel()) * static_cast<double>(a.data.size(1));
    // What NVIDIA advises for Hopper.
    [[maybe_unused]] const at::Tensor workspace =
        at::empty({32 << 20}, out.options().dtype(at::kByte));
    if constexpr (kWithCuda) {
      if (out.is_cuda()) gpu::fp8_matmul(out, a, b, start, workspace);
    }
    return;
  }
  // Exact, since the scales are powers of two.
  const auto widened = [](const Fp8Matrix& of) { return of.data.to(at::kBFloat16).mul_(of.scale); };
  matmul(out, widened(a), widened(b).t(), start);
}

// Rounded afresh for each use, so that nothing stays beside the engine's buffers.
Fp8Matrix fp8_weight(const Linear& layer, bool transposed) {
  const at::Tensor& weight = layer.weight->value;
  return transposed ? to_fp8(weight, at::kFloat8_e4m3fn, Fp8Layouts::kTransposed).transposed
                    : to_fp8(weight, at::kFloat8_e4m3fn, Fp8Layouts::kStraight).straight;
}

Fp8Layouts straight_and(bool transposed) {
  return transposed ? Fp8Layouts::kBoth : Fp8Layouts::kStraight;
}

}  // namespace

Fp8Forms to_fp8(const at::Tensor& matrix, at::ScalarType format, Fp8Layouts layouts) {
  return format == at::kFloat8_e5m2 ? round_to<c10::Float8_e5m2>(matrix, layouts)
                                    : round_to<c10::Float8_e4m3fn>(matrix, layouts);
}

Value fp8_linear(const Context& context, const Value& input, const Linear& layer) {
  const bool trained = context.training() && layer.weight->trained;
  const Fp8Forms x = to_fp8(input.data, at::kFloat8_e4m3fn, straight_and(trained));
  Value out = prepare_linear(context, input, layer);
  fp8_matmul(out.data, x.straight, fp8_weight(layer, layer.transposed), layer.bias_value());
  context.on_backward(out, [layer, trained, by_input = x.transposed,
                            input_grad = input.grad](const at::Tensor& out_grad) {
    const Fp8Forms dy = to_fp8(out_grad, at::kFloat8_e5m2, straight_and(trained));
    layer.add_bias_grad(out_grad);
    if (trained) {
      fp8_matmul(layer.weight->grad, layer.transposed ? by_input : dy.transposed,
                 layer.transposed ? dy.transposed : by_input, layer.weight->grad_so_far());
    }
    input_grad.add_in_place({out_grad.size(0), layer.inputs()}, out_grad.options(),
                            [&](const at::Tensor& grad, const at::Tensor& so_far) {
                              fp8_matmul(grad, dy.straight, fp8_weight(layer, !layer.transposed),
                                         so_far);
                            });
  });
  return out;
}

}  // namespace riata
