// What a run's data asks for: from the dataset if it exists, and else from the options and files.
#pragma once

#include <optional>
#include <string>

#include "layout/workload.h"
#include "plan/options.h"

namespace riata {

// The longest of the held-out examples.
struct HeldOutShape {
  int64_t count = 0;
  int64_t prompt = 0;
  int64_t target = 0;
  bool has_answers = false;  // to generate
};

struct Demand {
  int64_t batch_size = 0;
  std::optional<int64_t> steps;
  Workload workload;
  // Where lengths are only guessed, `workload` allows for the longest that the options do. This
  // one is as short as the text may turn out to be.
  std::optional<Workload> if_short;
  HeldOutShape held_out;
  std::string basis;  // where the figures come from

  [[nodiscard]] double mean_length() const;
};

// The task that the data will have.
Task planned_task(const PlanOptions& options);
// They stand in for those of the data: the model's own, or else two.
Classes some_classes(const ModelChoice& choice);

Demand find_demand(const PlanOptions& options, const Model& model, int ranks);

}  // namespace riata
