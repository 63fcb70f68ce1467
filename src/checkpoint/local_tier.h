// Checkpoints on the nodes' own disks, under --local-dir.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cluster/world.h"
#include "options/options.h"
#include "store/checkpoint.h"

namespace riata {

struct CheckpointOptions : Options {
  bool overwrite = flag("overwrite");
  bool keep_best =
      flag("keep_best") || flag("load_best_model_at_end") || if_given("save_strategy") == "best";
  int64_t keep = integer("keep");
  std::optional<fs::path> local_dir = if_given("local_dir");
  std::optional<int64_t> save_buffer = if_given<int64_t>("save_buffer");
};

// Calls that take a World are collective.
class LocalTier {
 public:
  LocalTier(const CheckpointOptions& options, const World& world);

  // Without --local-dir, nothing is listed, and nothing may be saved.
  [[nodiscard]] bool exists() const { return !base_.empty(); }
  [[nodiscard]] fs::path checkpoints() const { return base_ / id_; }
  // One rank of each node does what concerns the whole disk.
  [[nodiscard]] bool leads_node() const { return leads_node_; }

  // The steps that have a manifest on some node, oldest first.
  [[nodiscard]] std::vector<int64_t> list_steps(const World& world) const;

  // Readies the disks for saves, and removes what earlier runs left there.
  void begin(const World& world, bool from_step_0);

  // Gives each node a copy of the previous node's shards in `folder`.
  void copy_to_next_node(const World& world, const fs::path& folder) const;

 private:
  [[nodiscard]] bool is_shared(const World& world) const;

  fs::path id_file_;
  fs::path base_;
  std::string id_;
  bool leads_node_ = false;
  size_t nodes_ = 0;
  std::vector<int> copied_ranks_;  // whose shards this rank copies
};

}  // namespace riata
