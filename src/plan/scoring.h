// The memory of riata-eval, in which each rank has the whole model and a key-value cache.
#pragma once

#include "layout/counter.h"
#include "plan/demand.h"
#include "pretrained/model_choice.h"

namespace riata {

// Sizes are in bytes, of one rank.
struct Scoring {
  int64_t prompts = 0;  // that it answers at once; 0 if it scores only the loss
  int64_t beams = 1;
  int64_t new_tokens = 0;
  double weights = 0;
  double cache = 0;
  double device = 0;  // in all
  bool fits = false;
  std::string fix;  // if it doesn't
};

Scoring plan_scoring(const InferOptions& options, const ModelChoice& choice, const Model& model,
                     const Layout& layout, const Allocation& allocation,
                     const HeldOutShape& held_out);

}  // namespace riata
