// Short runs of single operations, forward and backward, at a model's sizes. Two devices, or a
// fast path and the plain one, should agree on their results.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/model.h"
#include "ops/fast_paths.h"

namespace riata {

using TrialResults = std::vector<at::Tensor>;

struct Trial {
  std::string name;                             // with its sizes
  FastPath path;                                // that it depends on
  std::function<TrialResults(at::Device)> run;  // from the same inputs every time
};

// One for each operation and size that differs. With `fp8`, also the projections in 8 bits.
std::vector<Trial> trials_of(const Model& model, at::ScalarType type, bool fp8);

// The largest relative error, by the norm or by the largest element. Infinite unless all is finite.
double distance(const TrialResults& actual, const TrialResults& expected);
// A few roundings of the type.
double trial_tolerance(at::ScalarType type);

}  // namespace riata
