// A live run's layout: what the allocation offers, the plan for it, and what to say if memory is
// short.
#pragma once

#include <optional>
#include <string>

#include "cluster/world.h"
#include "engine/planner.h"
#include "train/run_state.h"

namespace riata {

// Collective, and the same on every rank.
Allocation present_allocation(const Options& options, const World& world, at::Device device);

// What the options leave open stays as in `saved`, while that fits. Throws InputError if nothing
// that they allow fits.
Plan choose_plan(const Planner& planner, const LayoutWishes& wishes, const Options& options,
                 const std::optional<RunState>& saved);

// For when memory runs out in spite of `plan`.
std::string advice_after_running_out(const Planner& planner, const Plan& plan);

}  // namespace riata
