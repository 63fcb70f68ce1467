// The first half of building a program: which units a rank runs, and what it sends and receives.
#pragma once

#include "engine/program.h"

namespace riata {

struct Visit {
  size_t unit;
  int micro_batch;
  Keep keep;
  bool forward = false;
  bool backward = false;
  bool ends_gradients = false;  // of its weights, for this micro-batch
  Program before;               // what has no part in any buffer
};

struct Visits {
  std::vector<Visit> list;
  Program after;
};

Visits list_visits(const Placement& placement, bool backward, int micro_batches, size_t first_unit);

}  // namespace riata
