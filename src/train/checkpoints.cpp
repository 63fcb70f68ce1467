#include "train/checkpoints.h"

#include <algorithm>
#include <ranges>
#include <sstream>

#include "base/error.h"
#include "base/log.h"
#include "train/metrics.h"

namespace riata {
namespace {

std::string tensor_name(State state, const std::string& weight) {
  if (state == State::kWeights) return std::string(kWeightsPrefix) + weight;
  return (state == State::kMean ? "adam_m/" : "adam_v/") + weight;
}

// On a CPU in fp32, `read` writes straight into the engine's memory.
void fill(const std::vector<Buffer*>& buffers, State state,
          const std::function<void(const PartSlice&, float*)>& read) {
  for (Buffer* buffer : buffers) {
    const at::Tensor shard = buffer->state(state);
    const at::Tensor on_host = shard.to(at::kCPU, at::kFloat);
    for (const PartSlice& slice : buffer->slices()) {
      read(slice, on_host.data_ptr<float>() + slice.offset);
    }
    shard.copy_(on_host);
  }
}

void load_source(const std::vector<Buffer*>& buffers, SourceModel& source, const World& world) {
  world.together([&] {
    fill(buffers, State::kWeights, [&](const PartSlice& slice, float* out) {
      source.read(*slice.part, slice.first, slice.count, out);
    });
  });
  for (Buffer* buffer : buffers) buffer->spread_state();
}

}  // namespace

Checkpoints::Checkpoints(const Options& options, const World& world, SourceModel& source)
    : world_(&world),
      source_(&source),
      folder_(options.run_dir() / "checkpoints"),
      keep_(static_cast<int>(options.integer("keep"))),
      may_overwrite_(options.flag("overwrite")) {
  // Nodes may see a shared folder differently for a while, so one rank's listing counts.
  std::string listing;
  world.on_root([&] {
    export_info_ = source.export_info();
    for (const CheckpointFolder& checkpoint : list_checkpoints(folder_)) {
      if (checkpoint.has_manifest) {
        listing = fmt::format("{} {}", checkpoint.step, listing);
      } else {
        log::warning("skipping {}: its save never ended", checkpoint.path.string());
      }
    }
  });
  std::istringstream steps(world.broadcast(listing));
  for (int64_t step = 0; steps >> step;) steps_.push_back(step);
}

std::optional<RunState> Checkpoints::find_newest() {
  while (!steps_.empty()) {
    const fs::path path = step_folder(folder_, steps_.back());
    try {
      world_->together([&] {
        newest_ = open_checkpoint(path);
        newest_state_ = RunState::from_json(newest_->info.state, path);
      });
      return newest_state_;
    } catch (const InputError& error) {
      skip_newest(error.what());
    }
  }
  return std::nullopt;
}

// Starting again unasked would silently lose all that the run had learnt.
void Checkpoints::skip_newest(const std::string& reason) {
  if (steps_.size() == 1 && !may_overwrite_) {
    throw InputError(
        "{}\nNo other checkpoint in {} is usable: mend this one, or start again with "
        "--overwrite",
        reason, folder_.string());
  }
  log::warning("skipping the checkpoint of step {}: {}", steps_.back(), reason);
  steps_.pop_back();
}

RunState Checkpoints::restore(Engine& engine) {
  load_source(engine.frozen_buffers(), *source_, *world_);
  PieceReader reader;
  do {
    try {
      world_->together([&] {
        for (const State state : kStates) {
          fill(engine.trained_buffers(), state, [&](const PartSlice& slice, float* out) {
            const std::string name = tensor_name(state, source_->stored_name(*slice.part));
            reader.read(newest_->catalog.at(name), slice.first, slice.count, DType::kF32, out);
          });
        }
      });
      for (Buffer* buffer : engine.trained_buffers()) buffer->spread_state();
      return newest_state_;
    } catch (const InputError& error) {
      skip_newest(error.what());
    }
  } while (find_newest());
  throw InputError("no checkpoint in {} is usable; remove that folder to start again",
                   folder_.string());
}

void Checkpoints::start_afresh(Engine& engine) {
  load_source(engine.frozen_buffers(), *source_, *world_);
  load_source(engine.trained_buffers(), *source_, *world_);
  world_->on_root([&] {
    for (const CheckpointFolder& old : list_checkpoints(folder_)) fs::remove_all(old.path);
  });
}

void Checkpoints::save(Engine& engine, const RunState& state) {
  const auto start = Clock::now();
  std::vector<at::Tensor> on_host;
  std::vector<Slice> slices;
  world_->together([&] {
    for (const State which : kStates) {
      for (Buffer* buffer : engine.trained_buffers()) {
        const at::Tensor& shard = on_host.emplace_back(buffer->state(which).cpu());
        if (!std::isfinite(shard.sum().item<float>())) {
          throw Error(
              "the weights or Adam's state are no longer finite at step {}, so nothing is "
              "saved. Earlier checkpoints are unharmed; lower --learning-rate",
              state.step);
        }
        for (const PartSlice& slice : buffer->slices()) {
          slices.push_back({tensor_name(which, source_->stored_name(*slice.part)),
                            slice.part->shape, DType::kF32, slice.first, slice.count,
                            shard.data_ptr<float>() + slice.offset});
        }
      }
    }
  });
  CheckpointInfo info = export_info_;
  info.step = state.step;
  info.finished = state.finished();
  info.state = state.to_json();
  save_checkpoint(*world_, folder_, slices, info, source_->side_files());
  world_->on_root([&] { prune_checkpoints(folder_, state.step, keep_); });
  log::info("saved {} in {:.1f} s", step_folder(folder_, state.step).string(),
            seconds_since(start));
}

}  // namespace riata
