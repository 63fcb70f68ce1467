#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace riata {

// Sets this process's threads and its pool of CPU memory. Call it once, before any tensor or
// thread is made. With `poison`, memory that holds no live value is filled with NaN.
void prepare_cpu(int ranks_on_node, bool poison);

bool is_ampere_or_later(at::Device device);
// Of the current GPU.
int64_t free_gpu_memory();
// Tensors that would take the device past this many bytes throw c10::OutOfMemoryError.
void limit_tensor_memory(at::Device device, double bytes);
// On a CPU, the process's peak resident set.
int64_t peak_memory(at::Device device);

}  // namespace riata
