#pragma once

#include "cluster/world.h"
#include "data/options.h"

namespace riata {

// The work of riata-preprocess: makes the dataset, unless it is already what the options describe.
void preprocess(const DataOptions& options, const World& world);

// Collective. Makes --dataset of --eval-file alone, whatever is there.
void make_test_set(const DataOptions& options, const World& world);

}  // namespace riata
