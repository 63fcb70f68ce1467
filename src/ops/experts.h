// A mixture of experts: route each token, sort by expert, compute, and sum back. Nothing is dropped
// or padded.
#pragma once

#include "ops/grouped.h"
#include "ops/linear.h"

namespace riata {

struct Router {
  Linear layer;
  int64_t active = 0;          // experts for each token
  bool normalizes = false;     // their weights, so that these add up to one
  int64_t place = 0;           // among the model's routers
  Parameter* gains = nullptr;  // if any, one for each expert, on its weight
};

// Without data, a rank's experts get this many times their even share of the tokens.
inline constexpr double kImbalanceAllowed = 1.25;

// This rank's experts, from `first` on, applied to a group of rows each.
using ApplyExperts = std::function<Value(const Value& rows, const Groups& groups, int64_t first)>;

// The router reads `routed`. `own` is the number of experts on this rank. Unless that is all, the
// call is collective.
Value mix_experts(const Context& context, const Value& input, const Value& routed,
                  const Router& router, int64_t own, const ApplyExperts& apply);

}  // namespace riata
