// What to change, where a forecast is bad.
#pragma once

#include <string>

#include "plan/forecast.h"

namespace riata {

// A sentence on the other flags, nodes or LoRA with which the run would fit.
std::string what_would_fit(const Forecast& forecast, const Model& model, const ModelChoice& choice,
                           const LayoutRequest& request);

// Of the batch, the evaluation and the disks.
void add_warnings(Forecast& forecast, const PlanOptions& options);

}  // namespace riata
