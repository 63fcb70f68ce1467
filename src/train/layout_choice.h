// A live run's layout: its choice, and what to say if memory is short.
#pragma once

#include <optional>
#include <string>

#include "cluster/world.h"
#include "layout/search.h"
#include "train/options.h"

namespace riata {

// What the options leave open stays as in `saved`, while that fits. Throws InputError if nothing
// that they allow fits.
Estimate choose_layout(const LayoutSearch& search, const LayoutRequest& request,
                       const TrainOptions& options, const std::optional<RunState>& saved);

// Says what was chosen. Throws InputError if FP8 is asked for and no layer can use it.
void announce_layout(const Estimate& estimate, const Allocation& allocation, const Model& model,
                     const RunState& state);

// Collective. Logs the peak so far beside the estimate, and warns if the estimate was wrong.
// `most_tokens` are those of this rank's fullest micro-batch so far.
void compare_peak_with_estimate(const Estimate& estimate, int64_t most_tokens, const World& world);

// For when memory runs out in spite of `estimate`.
std::string advice_after_running_out(const LayoutSearch& search, const Estimate& estimate);

}  // namespace riata
