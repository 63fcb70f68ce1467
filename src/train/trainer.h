#pragma once

#include "cluster/world.h"
#include "train/options.h"

namespace riata {

// Trains, or resumes from the newest checkpoint in the run folder.
void train(const TrainOptions& options, const World& world);

}  // namespace riata
