#pragma once

#include <vector>

#include "comm/grid.h"
#include "engine/layout.h"
#include "model/model.h"
#include "ops/host_link.h"

namespace riata {

// Where a rank's tensors live, and how they move.
struct Placement {
  Layout layout;
  Grid grid;
  HostLink link{layout.device};
};

// Weights laid end to end, so that one collective moves them all. The whole is cut into a shard for
// each rank of a row, and a shard into a slice for each rank of a column. A rank loads, saves and
// measures its slice, which no other rank has.
class Flat {
 public:
  Flat(std::vector<Weight*> members, const Placement& placement);

  [[nodiscard]] const std::vector<Weight*>& members() const { return members_; }
  [[nodiscard]] const Layout& layout() const { return placement_->layout; }
  [[nodiscard]] Collectives& shards() const { return *placement_->grid.shards; }
  [[nodiscard]] Collectives& replicas() const { return *placement_->grid.replicas; }
  [[nodiscard]] const HostLink& link() const { return placement_->link; }

  // In elements. Padding follows the used ones, and those that decay come first.
  [[nodiscard]] int64_t used() const { return used_; }
  [[nodiscard]] int64_t decayed() const { return decayed_; }
  [[nodiscard]] int64_t whole_size() const { return shard_size() * shards().size(); }
  [[nodiscard]] int64_t shard_size() const { return slice_size_ * replicas().size(); }
  [[nodiscard]] int64_t slice_size() const { return slice_size_; }
  [[nodiscard]] int64_t shard_start() const { return shards().rank() * shard_size(); }
  [[nodiscard]] int64_t slice_start() const {
    return shard_start() + replicas().rank() * slice_size_;
  }

  // Each takes the whole or the shard.
  [[nodiscard]] at::Tensor shard_of(const at::Tensor& flat) const;
  [[nodiscard]] at::Tensor slice_of(const at::Tensor& flat) const;

  [[nodiscard]] at::Tensor on_device(int64_t count, at::ScalarType type) const;
  // Points one member of each weight into `whole`, or at nothing.
  void point(at::Tensor Parameter::* member, const at::Tensor& whole) const;

 private:
  std::vector<Weight*> members_;
  const Placement* placement_;
  int64_t used_ = 0;
  int64_t decayed_ = 0;
  int64_t slice_size_;
};

}  // namespace riata
