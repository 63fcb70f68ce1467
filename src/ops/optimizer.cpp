#include "ops/optimizer.h"

#include <ATen/ops/empty.h>

#include <cmath>

#include "ops/launch.h"

namespace riata {
namespace {

int64_t blocks_in(const at::Tensor& flat) { return divide_up(flat.numel(), kernels::kFlatBlock); }

}  // namespace

at::Tensor sum_of_squares(const at::Tensor& flat) {
  const at::Tensor sums = at::empty({blocks_in(flat)}, flat.options().dtype(at::kDouble));
  launch(flat.device(), {kernels::SumSquares{sums.numel(), flat.numel(), pointer<float>(flat),
                                             pointer<double>(sums)}});
  return sums.sum();
}

void adamw(const AdamWTensors& tensors, const AdamWStep& step) {
  const auto number = static_cast<double>(step.number);
  const kernels::AdamWFactors factors{
      .grad_scale = static_cast<float>(step.grad_scale),
      .mean_rate = static_cast<float>(1 - step.beta1),
      .square_rate = static_cast<float>(1 - step.beta2),
      .step_size = static_cast<float>(step.learning_rate / (1 - std::pow(step.beta1, number))),
      .root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(step.beta2, number))),
      .epsilon = static_cast<float>(step.epsilon),
      .shrink = static_cast<float>(1 - step.learning_rate * step.weight_decay)};
  const bool rounds = tensors.weights.data_ptr() != tensors.master.data_ptr();
  launch_typed(tensors.weights, [&]<typename T>() {
    return kernels::AdamW<T>{.items = blocks_in(tensors.master),
                             .count = tensors.master.numel(),
                             .decayed = tensors.decayed,
                             .factors = factors,
                             .grads = pointer<float>(tensors.grads),
                             .master = pointer<float>(tensors.master),
                             .mean = pointer<float>(tensors.mean),
                             .square = pointer<float>(tensors.square),
                             .rounded = rounds ? pointer<T>(tensors.weights) : nullptr};
  });
}

}  // namespace riata
