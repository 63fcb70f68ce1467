// The nodes that a plan is for: a site's, some that the options describe, or those at hand.
#pragma once

#include <optional>

#include "cluster/site.h"
#include "engine/layout.h"
#include "options/options.h"

namespace riata {

struct Machines {
  std::optional<Site> site;
  Partition node;  // with what the options say over what the site does
  int nodes = 1;
  bool are_here = false;
  Allocation allocation;  // memory that nothing tells of is infinite

  // The same kind of node, `count` times.
  [[nodiscard]] Allocation with_nodes(int count) const;
};

// Throws InputError for what the partition doesn't allow.
Machines find_machines(const Options& options);

}  // namespace riata
