#pragma once

#include <string>

#include "infer/options.h"
#include "pretrained/model_choice.h"

namespace riata {

struct FoundModel {
  ModelChoice choice;
  bool is_result_of_run = false;
};

// What the run has gathered, so that one list of options serves a whole job. If the folder holds no
// run, or --model or --adapter isn't what the run started from, it is the model that they name.
FoundModel find_model_to_run(const InferOptions& options, Steps step);

// "base", or "base with the adapter folder".
std::string describe(const ModelChoice& model);

// The same, with the step at which they were gathered, if Riata trained them.
std::string describe_weights(const ModelChoice& model);

// Changes with the weights, the adapter and their configs, but not with their place.
std::string fingerprint_model(const ModelChoice& model);

}  // namespace riata
