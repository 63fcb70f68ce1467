// The room that a run's checkpoints need. docs/checkpoints.md says how many exist at once.
#pragma once

#include <optional>
#include <vector>

#include "model/model.h"
#include "plan/machines.h"

namespace riata {

// Sizes are in bytes.
struct Disk {
  bool is_local = false;  // a node's own, and else the run folder's
  int64_t checkpoints = 0;
  double needed = 0;
  std::optional<double> room;

  [[nodiscard]] bool fits() const { return needed <= room.value_or(needed); }
};

double checkpoint_bytes(const Model& model);
std::vector<Disk> plan_disks(const PlanOptions& options, const Model& model,
                             const Machines& machines);

}  // namespace riata
