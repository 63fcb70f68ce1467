// The nodes that a plan is for: a site's, some that the options describe, or those at hand.
#pragma once

#include <optional>

#include "cluster/site.h"
#include "layout/allocation.h"
#include "plan/options.h"

namespace riata {

// The driver keeps part of a GPU's memory: an A100 of 40 GiB offers 39.5, and a V100 of 16, 15.8.
inline constexpr double kOfferedShareOfGpu = 0.985;
inline constexpr double kMarginOfGpu = 0.02;

struct Machines {
  std::optional<Site> site;
  Partition node;  // with what the options say over what the site does
  int nodes = 1;
  bool are_here = false;
  double offered = 0;     // a rank's memory, of which the allocation leaves a GPU a margin
  Allocation allocation;  // memory that nothing tells of is infinite

  // The same kind of node, `count` times.
  [[nodiscard]] Allocation with_nodes(int count) const;
};

// Throws InputError for what the partition doesn't allow.
Machines find_machines(const PlanOptions& options);

}  // namespace riata
