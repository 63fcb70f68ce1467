// riata-check: reports what an allocation offers, before a long job depends on it. Each part is
// collective, and prints its own lines.
#pragma once

#include <c10/core/Device.h>

#include "comm/setup.h"
#include "layout/allocation.h"

namespace riata {

struct CheckOptions : Options {
  CommOptions comm{command()};
  LayoutOptions layout{command()};
  std::optional<fs::path> local_dir = if_given("local_dir");
  bool require_fabric = flag("require_fabric");
};

void check(const CheckOptions& options, const World& world);

void describe_nodes(const World& world);
// Prints a line for each node, which that node's first rank works out.
void print_by_node(const World& world, const std::function<std::string()>& describe);
// Throws if a sum is wrong, or if NCCL passes a fabric by.
void check_all_reduce(const CheckOptions& options, const World& world, at::Device device);
void check_disks(const CheckOptions& options, const World& world);
// The operators and a tiny model against the CPU, then a short benchmark. Returns whether all
// agree.
bool check_arithmetic(const CheckOptions& options, const World& world, at::Device device);

}  // namespace riata
