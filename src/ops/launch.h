// How an operation gets from tensors to a kernel.
#pragma once

#include <ATen/core/Tensor.h>

#include "base/error.h"
#include "base/numbers.h"
#include "ops/fast_paths.h"
#include "ops/gpu.h"
#include "ops/kernels/list.h"

namespace riata {

inline void launch(at::Device device, const kernels::Kernel& kernel) {
  if (device.is_meta()) return;
  if constexpr (kWithCuda) {
    if (device.is_cuda()) {
      return gpu::launch(kernel, takes(FastPath::kPacks) && kernel.suits_packs());
    }
  }
  kernels::launch_on_cpu(kernel);
}

// Launches the kernel that `make<T>()` returns, for the type and device of `like`.
template <typename Make>
void launch_typed(const at::Tensor& like, const Make& make) {
  switch (like.scalar_type()) {
    case at::kFloat:
      return launch(like.device(), {make.template operator()<float>()});
    case at::kBFloat16:
      return launch(like.device(), {make.template operator()<at::BFloat16>()});
    case at::kHalf:
      return launch(like.device(), {make.template operator()<at::Half>()});
    default:
      throw Error("no kernel takes {}", c10::toString(like.scalar_type()));
  }
}

// Null for an undefined tensor. Kernels index without strides, so any other must be contiguous.
template <typename T>
T* pointer(const at::Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  if (!tensor.is_contiguous()) throw Error("a kernel was given a tensor with gaps");
  return tensor.data_ptr<T>();
}

}  // namespace riata
