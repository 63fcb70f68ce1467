#pragma once

#include "cluster/world.h"
#include "infer/options.h"

namespace riata {

// riata-eval: scores a model on the held-out examples, or resumes doing so.
void evaluate(const InferOptions& options, const World& world);

}  // namespace riata
