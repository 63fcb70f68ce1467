// What a command asks for, checked against what the run folder holds.
#pragma once

#include <optional>

#include "cluster/world.h"
#include "data/dataset.h"
#include "train/run_state.h"
#include "train/source_model.h"

namespace riata {

// The examples a step of a run that starts on `ranks`, and its number of steps.
int64_t batch_size_for(const Options& options, int ranks);
int64_t steps_for(const Options& options, int64_t examples, int64_t batch_size);

// The run at step 0. `saved` fixes a batch size that was given per device.
RunState plan_run(const Options& options, const World& world, const Dataset& dataset,
                  const SourceModel& source, const std::optional<RunState>& saved);

// Whether `planned` carries on from `saved`. If it is another run, that is an InputError, unless
// --overwrite allows it to start again.
bool carries_on(const RunState& planned, const RunState& saved, const Options& options);

}  // namespace riata
