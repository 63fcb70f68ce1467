#pragma once

#include "model/batch.h"
#include "model/model.h"
#include "options/options.h"

namespace riata {

struct TaskOptions : Options {
  uint64_t seed = integer("seed");
  double mlm_probability = real("mlm_probability");
  double mask_replace_prob = real("mask_replace_prob");
  double random_replace_prob = real("random_replace_prob");
};

// How the model learns from the dataset. Throws InputError unless the two suit each other.
Objective objective_for(const Dataset& dataset, const Model& model,
                        const fs::path& tokenizer_folder, const TaskOptions& options);

}  // namespace riata
