// What a command asks for, checked against what the run folder holds.
#pragma once

#include <optional>

#include "train/options.h"

namespace riata {

// The examples a step of a run that starts on `ranks`, and its number of steps.
int64_t batch_size_for(const TrainOptions& options, int ranks);
int64_t steps_for(const TrainOptions& options, int64_t examples, int64_t batch_size);

// The run at step 0. `inputs` describes its model and its dataset. `saved`, or else the run
// folder's record, fixes a batch size that was given per device.
RunState requested_run(const TrainOptions& options, Settings inputs, int64_t examples, int ranks,
                       const std::optional<RunState>& saved);

enum class Action : uint8_t {
  kStart,
  kResume,  // from `saved`, which may be the last step
  kNone,    // it has finished, and its model has outlived its checkpoints
};

struct RunVerdict {
  Action action = Action::kStart;
  std::string changes;  // from the run that it replaces
};

// Another run in the folder is an InputError, unless --overwrite allows this one to replace it.
RunVerdict judge_run(const RunState& requested, const std::optional<RunState>& saved,
                     const TrainOptions& options);

}  // namespace riata
