// What training keeps in the run folder beside checkpoints and metrics. For one rank.
#pragma once

#include "data/dataset.h"
#include "train/options.h"

namespace riata {

// Writes run.json, and for a run that is to go on, recipe.toml.
void record_run(const TrainOptions& options, const RunState& state, const Dataset& dataset,
                bool finished);

// Before a run with these settings starts from step 0: removes what an earlier one has left.
void remove_results(const TrainOptions& options, const Settings& settings);

// A finished run was extended, and then left before it saved again.
void forget_later_steps(const TrainOptions& options, int64_t last_step);

}  // namespace riata
