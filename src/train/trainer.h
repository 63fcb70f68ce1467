#pragma once

#include "cluster/world.h"
#include "options/options.h"

namespace riata {

// Trains, or resumes from the newest checkpoint in the run folder.
void train(const Options& options, const World& world);

}  // namespace riata
