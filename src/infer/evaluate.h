#pragma once

#include "cluster/world.h"
#include "options/options.h"

namespace riata {

// riata-eval: scores a model on the held-out examples, or resumes doing so.
void evaluate(const Options& options, const World& world);

}  // namespace riata
