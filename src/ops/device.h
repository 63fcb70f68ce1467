#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>

#include "ops/card.h"

// A device that is a GPU must be the current one.
namespace riata {

// Sets this process's threads and its pool of CPU memory. Call it once, before any tensor or
// thread is made. With `poison`, memory that holds no live value is filled with NaN.
void prepare_cpu(int ranks_on_node, bool poison);
// Call it before any tensor is on the device. With `tf32`, fp32 matmuls round their factors to 10
// bits of fraction. It does nothing to a CPU.
void prepare_gpu(at::Device device, bool tf32);

// As in card.h, and 0 for a CPU.
int gpu_generation(at::Device device);
std::optional<Card> card_of(at::Device device);
// The most that this rank's matmuls could do in a second. A CPU's is measured.
double peak_flops(at::Device device, at::ScalarType type);

int64_t free_gpu_memory(at::Device device);
// Tensors that would take the device past this many bytes throw c10::OutOfMemoryError.
void limit_tensor_memory(at::Device device, double bytes);
// Of a GPU's tensors. On a CPU, the process's peak resident set.
int64_t peak_memory(at::Device device, bool with_gaps = false);
// A GPU also gives back what it kept for later tensors.
void reset_peak_memory(at::Device device);

}  // namespace riata
