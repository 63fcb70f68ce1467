#include "checkpoint/checkpoints.h"

#include <ranges>

#include "base/build.h"
#include "base/log.h"
#include "cluster/progress.h"
#include "pretrained/loading.h"

namespace riata {
namespace {

std::string tensor_name(State state, const std::string& weight) {
  if (state == State::kWeights) return std::string(kWeightsPrefix) + weight;
  return (state == State::kMean ? "adam_m/" : "adam_v/") + weight;
}

auto trained_buffers(Engine& engine) {
  return engine.buffers() | std::views::filter(&Buffer::trained);
}

std::unique_ptr<DeviceReader> reader_of([[maybe_unused]] const at::Tensor& shard) {
  if constexpr (kWithCuda) {
    if (shard.is_cuda()) return make_cuda_reader(shard.device().index());
  }
  return nullptr;
}

// The state's tensors last as long as the engine, and only its update changes them.
Snapshot snapshot_of(Engine& engine, const SourceModel& source) {
  const auto shards = std::make_shared<std::vector<at::Tensor>>();
  std::vector<Slice> slices;
  for (const State state : kStates) {
    for (Buffer& buffer : trained_buffers(engine)) {
      if (!buffer.is_original()) continue;
      const at::Tensor& shard = shards->emplace_back(buffer.state(state));
      for (const PartSlice& slice : buffer.slices()) {
        slices.push_back({tensor_name(state, source.stored_name(*slice.part)), slice.part->shape,
                          DType::kF32, slice.first, slice.count,
                          shard.data_ptr<float>() + slice.offset});
      }
    }
  }
  return {std::move(slices), shards, shards->empty() ? nullptr : reader_of(shards->front())};
}

}  // namespace

Checkpoints::Checkpoints(const CheckpointOptions& options, const World& world, SourceModel& source)
    : options_(&options),
      world_(&world),
      source_(&source),
      local_(options, world),
      finder_(options, world, local_) {
  world.on_root([&] { export_info_ = source.export_info(); });
}

bool Checkpoints::newest_is_sound() { return newest() && !finder_.is_local() && finder_.verify(); }

std::optional<RunState> Checkpoints::restore(Engine& engine) {
  const Activity activity("the loading of a checkpoint");
  const auto load = [&](const Catalog& catalog) {
    PieceReader reader;
    for (const State state : kStates) {
      const auto read = [&](const PartSlice& slice, float* out) {
        const std::string name = tensor_name(state, source_->stored_name(*slice.part));
        reader.read(catalog.at(name), slice.first, slice.count, DType::kF32, out);
      };
      for (Buffer& buffer : trained_buffers(engine)) fill(buffer, state, read);
    }
  };
  while (newest() && !finder_.read(load)) {
  }
  if (!newest()) {
    for (Buffer& buffer : trained_buffers(engine)) {
      for (const State state : kStates) buffer.state(state).zero_();
    }
    return std::nullopt;
  }
  load_source(engine, *source_, *world_, /*only_frozen=*/true);
  log::info("resuming from step {}, in {}", newest()->step, finder_.describe());
  attach(engine, /*from_step_0=*/false);
  saved_step_ = newest()->step;
  if (finder_.is_local()) {
    // The nodes' disks won't outlast the job, and may now hold the only copy of some shards.
    Saver::Request to_run_folder = request(*newest());
    to_run_folder.to_local_disks = false;
    saver().save(std::move(to_run_folder));
  }
  return newest();
}

void Checkpoints::start_afresh(Engine& engine, const std::function<void()>& remove_results) {
  const Activity activity("the loading of the model");
  if (!newest() && fs::exists(options_->run_dir() / kMetricsName)) {
    log::warning("the earlier attempt left no checkpoint, so the run starts from step 0");
  }
  load_source(engine, *source_, *world_);
  attach(engine, /*from_step_0=*/true);
  world_->on_root([&] {
    if (options_->overwrite) remove_results();
    remove_checkpoints(options_->run_dir() / "checkpoints");
  });
}

void Checkpoints::attach(Engine& engine, bool from_step_0) {
  local_.begin(*world_, from_step_0);
  saver_.emplace(*options_, *world_, local_, snapshot_of(engine, *source_), source_->side_files(),
                 room_for_copy_);
}

Saver::Request Checkpoints::request(const RunState& state) const {
  Saver::Request request{.info = export_info_};
  request.info.step = state.step;
  request.info.finished = state.finished();
  request.info.state = state.to_json();
  if (state.best && options_->keep_best) request.spared = state.best->step;
  request.must_reach_run_folder = request.spared == state.step;
  return request;
}

void Checkpoints::save(const RunState& state) {
  saved_step_ = state.step;
  saver().save(request(state));
}

void Checkpoints::save_last(const RunState& state) {
  if (saved_step_ != state.step) {
    Saver::Request last = request(state);
    last.must_reach_run_folder = last.blocks = true;
    saver().save(std::move(last));
  }
  saver().finish();
}

}  // namespace riata
