// A live run's layout: what the allocation offers, the plan for it, and what to say if memory is
// short.
#pragma once

#include <optional>
#include <string>

#include "cluster/world.h"
#include "engine/planner.h"
#include "train/run_state.h"

namespace riata {

// These two are collective, and the same on every rank. The first has the ranks and the kind of
// device, which is enough to read the wishes. The second adds memory and rates, so NCCL must have
// taken its buffers by then.
Allocation present_ranks(const World& world, at::Device device);
Allocation present_allocation(const Options& options, const World& world, at::Device device,
                              at::ScalarType precision);

// What the options leave open stays as in `saved`, while that fits. Throws InputError if nothing
// that they allow fits.
Plan choose_plan(const Planner& planner, const LayoutWishes& wishes, const Options& options,
                 const std::optional<RunState>& saved);

// Says what was chosen. Throws InputError if FP8 is asked for and no layer can use it.
void announce_plan(const Plan& plan, const Allocation& allocation, const Model& model,
                   const RunState& state);

// Collective. Logs the peak so far beside the plan, and warns if the plan was wrong. `most_tokens`
// are those of this rank's fullest micro-batch so far.
void compare_peak_with_plan(const Plan& plan, int64_t most_tokens, const World& world);

// For when memory runs out in spite of `plan`.
std::string advice_after_running_out(const Planner& planner, const Plan& plan);

}  // namespace riata
