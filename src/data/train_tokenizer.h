#pragma once

#include "cluster/world.h"
#include "data/options.h"

namespace riata {

// The work of riata-tokenizer: trains on --train-file, and writes tokenizer/ in the run folder
// unless the same inputs already made it. Collective.
void train_tokenizer(const DataOptions& options, const World& world);

// What it would find, without MPI. Throws the InputError that it would.
bool tokenizer_is_up_to_date(const DataOptions& options);

}  // namespace riata
