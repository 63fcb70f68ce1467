// The checksums of one rank's examples, kept on disk while the dataset is written.
#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "cluster/world.h"
#include "data/dataset.h"
#include "data/spool.h"

namespace riata {

class ExampleSums {
 public:
  explicit ExampleSums(const fs::path& folder) : file_(folder) {}

  void add(uint64_t part) { open_ += part; }
  void close(Split split);
  // Collective, after each spool: a block's first tokens may lie on lower ranks.
  void join_ranks(const World& world);

  // In order, once all are added.
  void for_each(const std::function<void(Split, uint64_t)>& use);
  // Collective.
  int64_t count_held_out_in_training(const World& world);

 private:
  ScratchFile file_;
  uint64_t open_ = 0;
  int64_t count_ = 0;
  int64_t first_of_spool_ = 0;
  std::map<int64_t, uint64_t> from_lower_ranks_;  // by example
};

}  // namespace riata
