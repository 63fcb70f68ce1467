#pragma once

#include <optional>

#include "checkpoint/finder.h"
#include "checkpoint/local_tier.h"
#include "checkpoint/run_state.h"
#include "checkpoint/saver.h"
#include "cluster/world.h"
#include "engine/engine.h"
#include "pretrained/source_model.h"

namespace riata {

// Moves the engine's state to and from checkpoints. Every call that isn't const is collective.
class Checkpoints {
 public:
  Checkpoints(const CheckpointOptions& options, const World& world, SourceModel& source);

  // The run's state in the newest checkpoint that is complete, if there is one.
  [[nodiscard]] const std::optional<RunState>& newest() const { return finder_.state(); }
  // Whether that one is in the run folder, and passes its checksums.
  bool newest_is_sound();

  // The host memory that a rank has left for a copy of its state, where a limit is set.
  void limit_copies(int64_t bytes) { room_for_copy_ = bytes; }

  // Loads that checkpoint, or an older one if it turns out to be damaged. Only with --overwrite
  // may none be left.
  std::optional<RunState> restore(Engine& engine);
  // Removes every checkpoint, with --overwrite the earlier results too, and loads the source model.
  void start_afresh(Engine& engine, const std::function<void()>& remove_results);

  // These need one of the two above. The first returns at once, and the second when the checkpoint
  // is in the run folder.
  void save(const RunState& state);
  void save_last(const RunState& state);
  [[nodiscard]] Saver& saver() { return saver_.value(); }

 private:
  void attach(Engine& engine, bool from_step_0);
  [[nodiscard]] Saver::Request request(const RunState& state) const;

  const CheckpointOptions* options_;
  const World* world_;
  SourceModel* source_;
  LocalTier local_;
  CheckpointFinder finder_;
  CheckpointInfo export_info_;
  int64_t room_for_copy_ = INT64_MAX;
  std::optional<int64_t> saved_step_;
  std::optional<Saver> saver_;
};

}  // namespace riata
