#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "checkpoint/local_tier.h"
#include "checkpoint/run_state.h"
#include "store/checkpoint.h"

namespace riata {

// Walks back through a run's checkpoints, on both tiers, past those that turn out to be damaged.
// Every call that isn't const is collective.
class CheckpointFinder {
 public:
  // Stops at the newest that is complete.
  CheckpointFinder(const CheckpointOptions& options, const World& world, const LocalTier& local);

  // The run's state in the checkpoint that it stands at; nothing if none is left.
  [[nodiscard]] const std::optional<RunState>& state() const { return state_; }
  [[nodiscard]] bool is_local() const { return candidates_.back().is_local; }
  [[nodiscard]] std::string describe() const;

  // Runs `work`, which may read any rank's files. If that meets damage, this moves on to an
  // earlier checkpoint and returns false.
  bool read(const std::function<void(const Catalog&)>& work);
  // Reads every piece, each on one rank.
  bool verify();

 private:
  struct Candidate {
    int64_t step = 0;
    bool is_local = false;
    fs::path folder;
  };

  void open_newest();
  void skip(const std::string& reason);

  const World* world_;
  bool may_overwrite_;
  std::vector<Candidate> candidates_;  // the one that it stands at is last
  std::shared_ptr<Files> files_;
  Catalog catalog_;
  std::optional<RunState> state_;
};

// Throws an InputError for a piece that fails its checksum.
void read_own_pieces(const Catalog& catalog);

}  // namespace riata
