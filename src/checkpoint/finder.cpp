#include "checkpoint/finder.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "cluster/progress.h"
#include "store/reader.h"

namespace riata {

CheckpointFinder::CheckpointFinder(const CheckpointOptions& options, const World& world,
                                   const LocalTier& local)
    : world_(&world), may_overwrite_(options.overwrite) {
  for (const int64_t step : local.list_steps(world)) {
    candidates_.push_back({step, true, step_folder(local.checkpoints(), step)});
  }
  // Nodes may see a shared folder differently for a while, so one rank's listing counts.
  const fs::path checkpoints = options.run_dir() / "checkpoints";
  std::string listing;
  world.on_root([&] {
    for (const CheckpointFolder& checkpoint : list_checkpoints(checkpoints)) {
      if (checkpoint.has_manifest) {
        listing += fmt::format("{} ", checkpoint.step);
      } else {
        log::warning("skipping {}: it has no {}, so its save never ended", checkpoint.path.string(),
                     kManifestName);
      }
    }
  });
  std::istringstream steps(world.broadcast(listing));
  for (int64_t step = 0; steps >> step;) {
    candidates_.push_back({step, false, step_folder(checkpoints, step)});
  }
  // Of one step, the run folder's is tried first.
  std::ranges::stable_sort(candidates_, {}, &Candidate::step);
  open_newest();
}

std::string CheckpointFinder::describe() const {
  return candidates_.back().folder.string() + (is_local() ? " on the nodes' disks" : "");
}

void CheckpointFinder::open_newest() {
  state_.reset();
  while (!candidates_.empty()) {
    const fs::path folder = candidates_.back().folder;
    try {
      files_ = std::make_shared<Files>(*world_, std::vector{folder}, 1);
      std::optional<RunState> state;
      files_->serve([&] {
        Checkpoint checkpoint = open_checkpoint(files_);
        state = RunState::from_json(checkpoint.info.state, folder);
        catalog_ = std::move(checkpoint.catalog);
      });
      state_ = std::move(state);
      return;
    } catch (const InputError& error) {
      skip(error.what());
    }
  }
}

// Starting again unasked would silently lose all that the run had learnt.
void CheckpointFinder::skip(const std::string& reason) {
  if (candidates_.size() == 1 && !may_overwrite_) {
    throw InputError(
        "{}\nNo other checkpoint of this run is usable: {}, or start again with --overwrite",
        reason, is_local() ? "run on the nodes that hold the missing files" : "fix this one");
  }
  log::warning("skipping the checkpoint of step {}: {}", candidates_.back().step, reason);
  candidates_.pop_back();
}

bool CheckpointFinder::read(const std::function<void(const Catalog&)>& work) {
  try {
    files_->serve([&] { work(catalog_); });
    return true;
  } catch (const InputError& error) {
    skip(error.what());
  }
  open_newest();
  return false;
}

bool CheckpointFinder::verify() { return read(read_own_pieces); }

void read_own_pieces(const Catalog& catalog) {
  PieceReader reader;
  for (const StoredTensor& tensor : catalog.tensors()) {
    for (const Piece& piece : tensor.pieces) {
      if (!tensor.files->owns(piece.file)) continue;
      reader.stream(tensor, piece.first, piece.count, tensor.dtype,
                    [](int64_t, std::span<const std::byte>) { note_progress(); });
    }
  }
}

}  // namespace riata
