#pragma once

#include "model/batch.h"
#include "model/model.h"
#include "options/options.h"

namespace riata {

// How the model learns from the dataset. Throws InputError unless the two suit each other.
Objective objective_for(const Dataset& dataset, const Model& model,
                        const fs::path& tokenizer_folder, const Options& options);

}  // namespace riata
