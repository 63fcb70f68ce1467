// What each unit costs, measured in a dry run of the engine's own pass.
#pragma once

#include <map>

#include "engine/program.h"
#include "layout/workload.h"

namespace riata {

// Of one instruction. Bytes count from what was live before it.
struct Footprint {
  double kept = 0;  // negative if it frees more than it leaves
  double peak = 0;
  double flops = 0;
  double exchanged = 0;
};

class Profile {
 public:
  // Runs one unit of each kind, as a GPU of that `generation` would, or with 0 a CPU.
  Profile(const Placement& placement, int generation, Purpose purpose, const BatchShape& shape);

  // For an instruction on a micro-batch, in any program of this model, precision and purpose.
  [[nodiscard]] Footprint footprint(const Instruction& instruction) const {
    return footprints_.at({instruction.computes() ? stand_ins_[instruction.subject] : 0,
                           instruction.op, instruction.keep});
  }

 private:
  std::vector<size_t> stand_ins_;  // for each unit, the first of its kind
  std::map<std::tuple<size_t, Op, Keep>, Footprint> footprints_;
};

}  // namespace riata
