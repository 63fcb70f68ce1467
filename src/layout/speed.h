// How long a step should take: its arithmetic at a share of the device's peak, and the ring's cost
// model for its transfers. docs/performance.md gives the assumptions.
#pragma once

#include "layout/allocation.h"
#include "layout/workload.h"

namespace riata {

// In seconds.
struct StepTime {
  double compute = 0;
  double transfers = 0;  // between ranks and to the host, if nothing overlapped them
  double update = 0;
  double total = 0;
};

StepTime step_time(const Model& model, const Layout& layout, const Allocation& allocation,
                   const Batching& batching);

// The allocation with a common figure for each rate that it leaves at zero.
Allocation with_rates(Allocation allocation, at::ScalarType precision);

// The share of its peak that a device reaches on a large micro-batch.
inline constexpr double kShareOfPeak = 0.45;
// The share of the shorter of compute and transfers that the other hides.
inline constexpr double kHiddenShare = 0.75;

}  // namespace riata
