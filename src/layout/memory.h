// A rank's memory, from the engine's own buffers and schedule.
#pragma once

#include "layout/allocation.h"
#include "layout/workload.h"

namespace riata {

// In bytes, at the moment when their sum is largest.
struct Memory {
  // On the device. On a CPU that is the host, so they include what is offloaded.
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double buffers = 0;  // weights and gradients that are whole for a visit
  double runtime = 0;  // libraries, their workspaces, and the gaps between tensors
  // Beside a GPU: what is offloaded, and the process itself.
  double host = 0;
  // This rank's share of a checkpoint. A save copies it to host memory if there is room for that.
  double checkpoint = 0;

  [[nodiscard]] double state() const { return weights + gradients + optimizer; }
  [[nodiscard]] double device() const { return state() + activations + buffers + runtime; }
  // "2.1 GiB a rank: weights ..."
  [[nodiscard]] std::string describe() const;
};

// What a process takes of its device beside tensors.
double fixed_runtime(const Allocation& allocation);

Numerics numerics_of(const Layout& layout, const Allocation& allocation);

Memory training_memory(const Model& model, const Layout& layout, const Allocation& allocation,
                       const Batching& batching);
// For a forward pass over `extent` with whole, frozen weights, and without a key-value cache.
Memory inference_memory(const Model& model, const Layout& layout, const Allocation& allocation,
                        const BatchShape& shape);

}  // namespace riata
