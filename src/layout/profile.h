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
  std::array<double, 2> exchanged{};
};

class Profile {
 public:
  // Runs one unit of each kind, as a GPU of that `generation` would, or with 0 a CPU.
  Profile(const Placement& placement, int generation, Purpose purpose, const BatchShape& shape);

  // All that it depends on of a layout.
  static std::vector<int64_t> kind_of(const Layout& layout);

  // For an instruction on a micro-batch, in any program of this model, kind and purpose.
  [[nodiscard]] Footprint footprint(const Instruction& instruction) const;
  // Of what passes from one block to the next.
  [[nodiscard]] double hidden_bytes() const { return hidden_bytes_; }

 private:
  using Key = std::tuple<size_t, Op, Keep, bool>;

  std::vector<size_t> stand_ins_;  // for each unit, the first of its kind
  std::map<Key, Footprint> footprints_;
  double hidden_bytes_ = 0;
};

}  // namespace riata
