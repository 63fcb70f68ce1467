#pragma once

#include <memory>

#include "comm/collectives.h"

namespace riata {

// The ranks, in rows and columns. A row shares one copy of the state, a shard a rank, and the ranks
// of a column hold the same shard of different copies.
struct Grid {
  std::unique_ptr<Collectives> shards;    // this rank's row
  std::unique_ptr<Collectives> replicas;  // its column

  [[nodiscard]] int size() const { return shards->size() * replicas->size(); }
};

// This rank by itself.
Grid lone_grid();

}  // namespace riata
