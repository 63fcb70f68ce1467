#pragma once

#include "model/batch.h"
#include "options/options.h"
#include "train/source_model.h"

namespace riata {

// How the model learns from the dataset. Throws InputError unless the two suit each other.
Objective objective_for(const Dataset& dataset, const SourceModel& source, const Options& options);

}  // namespace riata
