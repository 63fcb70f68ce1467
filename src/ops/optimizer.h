#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace riata {

// Of all the elements of a flat fp32 tensor, as an fp64 scalar on its device.
at::Tensor sum_of_squares(const at::Tensor& flat);

struct AdamWStep {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
  int64_t number = 1;     // counts the updates, this one included
  double grad_scale = 1;  // undoes the loss scale, and clips
};

// Flat tensors of one length. All are fp32 but `weights`, which is either `master` itself or gets
// it rounded. Only the first `decayed` elements decay.
struct AdamWTensors {
  at::Tensor grads, master, mean, square, weights;
  int64_t decayed = 0;
};

// The update of torch.optim.AdamW.
void adamw(const AdamWTensors& tensors, const AdamWStep& step);

}  // namespace riata
