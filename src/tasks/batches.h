#pragma once

#include "data/sampler.h"
#include "tasks/objective.h"

namespace riata {

// Masks follow from the epoch and dropout from the step. Both count from 1; evaluation uses 0.
struct Moment {
  uint64_t seed = 0;
  int64_t epoch = 0;
  int64_t step = 0;
};

// The chosen `items` of `indices`, which `read` takes, on the host. An example that has no label is
// left out.
Batch make_batch(const Objective& objective, const Moment& moment, std::span<const int64_t> indices,
                 const MicroBatch& items, const std::function<void(int64_t, Example&)>& read,
                 at::Device device);

}  // namespace riata
