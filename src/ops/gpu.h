// The few calls that need CUDA's headers. They exist only if kWithCuda, and use the current GPU.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "base/build.h"
#include "ops/card.h"

namespace riata {
struct Fp8Matrix;
namespace kernels {
struct Kernel;
}  // namespace kernels
}  // namespace riata

namespace riata::gpu {

// These two queue their work on LibTorch's current stream.
void launch(const kernels::Kernel& kernel, bool packs);
// out = start + a b^T. `start` is undefined, a bias, or `out` itself.
void fp8_matmul(const at::Tensor& out, const Fp8Matrix& a, const Fp8Matrix& b,
                const at::Tensor& start, const at::Tensor& workspace);

int generation();
Card card();
// Of CUDA, its driver and cuDNN.
std::string versions();

// Lets LibTorch's allocator grow its blocks in place, so that micro-batches of uneven sizes leave
// few gaps. A user's own setting stands.
void expand_segments();
// LibTorch then refuses to hold more than this for tensors.
void limit_memory(double bytes);

void* allocate_pinned(size_t bytes);
void free_pinned(void* memory);

// NVTX ranges, which Nsight Systems shows. They cost nearly nothing without it.
void push_range(const std::string& name);
void pop_range();

}  // namespace riata::gpu
