// The few calls that need CUDA's headers. They exist only if kWithCuda, and use the current GPU.
#pragma once

#include <cstdint>

#include "base/build.h"
#include "ops/kernels/list.h"

namespace riata::gpu {

// Queues the kernel on LibTorch's current stream.
void launch(const kernels::Kernel& kernel);

// Ampere brought bf16, and is the oldest that FlashAttention runs on.
bool is_ampere_or_later();
int64_t free_memory();
int64_t peak_memory();
// LibTorch then refuses to hold more than this for tensors.
void limit_memory(double bytes);

void* allocate_pinned(size_t bytes);
void free_pinned(void* memory);

}  // namespace riata::gpu
