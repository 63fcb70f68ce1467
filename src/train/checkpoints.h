#pragma once

#include <optional>

#include "cluster/world.h"
#include "engine/engine.h"
#include "train/run_state.h"
#include "train/source_model.h"

namespace riata {

// Moves the engine's state to and from the run folder. Every call is collective.
class Checkpoints {
 public:
  Checkpoints(const Options& options, const World& world, SourceModel& source);

  // The run's state in the newest checkpoint that is complete, if there is one.
  std::optional<RunState> find_newest();
  // Loads that checkpoint, or an older one if it turns out to be damaged.
  RunState restore(Engine& engine);
  // Removes every checkpoint, and loads the source model.
  void start_afresh(Engine& engine);

  void save(Engine& engine, const RunState& state);

 private:
  void skip_newest(const std::string& reason);

  const World* world_;
  SourceModel* source_;
  fs::path folder_;
  int keep_;
  bool may_overwrite_;
  std::vector<int64_t> steps_;  // yet to be tried; the newest is last
  std::optional<Checkpoint> newest_;
  RunState newest_state_;
  CheckpointInfo export_info_;
};

}  // namespace riata
