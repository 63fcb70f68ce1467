#include "checkpoint/saver.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "cluster/host_memory.h"
#include "cluster/progress.h"
#include "store/manifest.h"

namespace riata {
namespace {

constexpr double kShareOfSpareMemory = 0.8;
constexpr double kGuessedBytesASecond = 200e6;  // to the run folder, from all ranks together
constexpr double kSecondsForAllToFail = 5;

template <class Future>
bool is_running(const Future& job) {
  return job.valid() && job.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

// Of fp32 values. Adding one to the exponent carries into the sign only for infinity and NaN.
bool all_finite(std::span<const std::byte> bytes) {
  uint32_t carries = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof carries) {
    uint32_t bits = 0;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    carries |= (bits & 0x7f800000U) + 0x00800000U;
  }
  return (carries & 0x80000000U) == 0;
}

// What a failed save wrote would only fill the disk. If it stays, rotation removes it later.
void discard(const fs::path& folder) {
  std::error_code ignored;
  fs::remove(folder / kManifestName, ignored);
  fs::remove_all(folder, ignored);
}

void warn_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

// Names the node, since every node has the same path.
void on_local_disks(const World& world, const std::function<void()>& work) {
  world.together([&] {
    try {
      work();
    } catch (const std::exception& error) {
      throw Error("{} on {}", error.what(), World::host_name());
    }
  });
}

}  // namespace

Saver::Saver(const CheckpointOptions& options, const World& world, const LocalTier& local,
             Snapshot snapshot, SideFiles side_files, int64_t room_for_copy)
    : world_(&world),
      local_(&local),
      run_dir_(options.run_dir()),
      keep_(static_cast<int>(options.keep)),
      buffer_limit_(options.save_buffer.value_or(INT64_MAX)),
      room_for_copy_(room_for_copy),
      side_files_(std::move(side_files)),
      snapshot_(std::move(snapshot)),
      total_bytes_(world.sum(static_cast<int64_t>(snapshot_.bytes()))) {}

Saver::~Saver() {
  warn_on_failure([&] { collect_save(); });
  warn_on_failure([&] { collect_drain(); });
  warn_on_failure([&] {
    // After an error on this rank alone, the others don't come.
    if (undrained_ && drain_world_.meet_within(kSecondsForAllToFail)) drain(*undrained_, {});
  });
}

void Saver::save(Request request) {
  const auto start = Clock::now();
  collect_save();
  // The state can't change during a save that blocks, so a copy would gain nothing.
  if (request.blocks || !has_buffer()) {
    request.blocks = true;
    snapshot_.mark();
    undrained_ = write(request, /*from_copy=*/false, draining_);
    poll();
    return;
  }
  poll();
  snapshot_.mark();
  copied_ = (copying_ = {}).get_future();
  paused_seconds_ = 0;
  saving_ =
      std::async(std::launch::async, &Saver::write, this, std::move(request), true, draining_);
  paused_seconds_ += seconds_since(start);
}

// Decided at the first save, when a step has shown what training itself needs.
bool Saver::has_buffer() {
  if (has_buffer_) return *has_buffer_;
  const int64_t needed = world_->max(static_cast<int64_t>(snapshot_.bytes()));
  const auto spare = static_cast<double>(spare_host_memory()) / world_->local_size();
  const int64_t allowed = world_->min(
      std::min({buffer_limit_, room_for_copy_, static_cast<int64_t>(kShareOfSpareMemory * spare)}));
  has_buffer_ = needed <= allowed && !world_->any(!snapshot_.reserve());
  if (!*has_buffer_) {
    log::warning(
        "host memory is too small for a copy of the state ({} a rank, and {} {}), so checkpoints "
        "are written directly, and training pauses for each",
        log::bytes(needed), allowed == buffer_limit_ ? "--save-buffer allows" : "there is room for",
        log::bytes(allowed));
  }
  return *has_buffer_;
}

void Saver::release_state() {
  if (!copied_.valid()) return;
  const auto start = Clock::now();
  const Waiting waiting("the state to be copied");
  copied_.get();
  paused_seconds_ += seconds_since(start);
}

void Saver::poll() {
  if (!saving_.valid() && !draining_.ended.valid() && !undrained_) return;
  std::array<int64_t, 2> running{is_running(saving_), is_running(draining_.ended)};
  world_->sum(running);
  const auto [saves, drains] = running;
  if (saves == 0) collect_save();
  if (drains == 0) collect_drain();
  if (saves == 0 && drains == 0) start_drain();
}

void Saver::finish() {
  collect_save();
  collect_drain();
  start_drain();
  collect_drain();
}

void Saver::collect_save() {
  const Waiting waiting("a checkpoint to be written");
  if (saving_.valid()) undrained_ = saving_.get();
}

void Saver::collect_drain() {
  const Waiting waiting("a checkpoint to reach the run folder");
  if (draining_.ended.valid()) std::exchange(draining_, {}).ended.get();
}

void Saver::start_drain() {
  if (!undrained_) return;
  draining_.ended = std::async(std::launch::async, &Saver::drain, this,
                               *std::exchange(undrained_, {}), draining_.stop.get_token());
}

double Saver::seconds_to_save(double largest_guess) const {
  const double guess =
      std::min(largest_guess, static_cast<double>(total_bytes_) / kGuessedBytesASecond);
  return local_seconds_ + (run_folder_seconds_ > 0 ? run_folder_seconds_.load() : guess);
}

// Returns the save if it has yet to reach the run folder.
std::optional<Saver::LocalSave> Saver::write(const Request& request, bool from_copy,
                                             const Drain& drain) {
  const int64_t step = request.info.step;
  const Activity activity(fmt::format("the save of step {}", step));
  const auto start = Clock::now();
  std::span<const Slice> slices = snapshot_.live();
  save_world_.together([&] {
    if (from_copy) {
      // The promise is kept even if the copy throws, so that training gets to see the error.
      const std::shared_ptr<void> keep_promise(nullptr, [&](void*) { copying_.set_value(); });
      slices = snapshot_.copy();
    }
    // A checkpoint must not be ahead of the log of its steps.
    if (save_world_.is_root()) File(run_dir_ / kMetricsName, File::Mode::kUpdate).sync();
  });

  bool finite = true;
  const auto write_own = [&](const fs::path& folder) {
    return write_shard(folder, save_world_.rank(), slices, [&](std::span<const std::byte> stretch) {
      if (!from_copy) stretch = snapshot_.on_host(stretch);
      finite = all_finite(stretch);
      if (!finite) throw Error("a value isn't finite");
      return stretch;
    });
  };
  const auto stop_unless_finite = [&] {
    if (!save_world_.any(!finite)) return;
    throw Error(
        "the weights or Adam's state are no longer finite at step {}, so nothing is saved. "
        "Earlier checkpoints are unharmed; lower --learning-rate",
        step);
  };
  const auto announce = [&](const fs::path& checkpoints, std::string_view place) {
    const double seconds = seconds_since(start);
    const double paused = request.blocks ? seconds : paused_seconds_.load();
    log::info("saved {}{} in {:.1f} s; training paused for {:.1f} ms",
              step_folder(checkpoints, step).string(), place, seconds,
              1e-3 * static_cast<double>(save_world_.max(std::llround(1e6 * paused))));
  };

  if (local_->exists() && request.to_local_disks) {
    try {
      LocalSave save = write_local(request, write_own);
      local_seconds_ = std::max(local_seconds_.load(), seconds_since(start));
      announce(local_->checkpoints(), " on the nodes' disks");
      if (!request.must_reach_run_folder) return save;
    } catch (const Error& error) {
      if (local_->leads_node()) discard(step_folder(local_->checkpoints(), step));
      stop_unless_finite();
      log::warning("{}; saving step {} to the run folder instead", error.what(), step);
    }
  }

  // The run folder has one writer at a time, and what is being drained is older than this.
  if (drain.ended.valid()) {
    std::stop_source(drain.stop).request_stop();
    const Waiting waiting("an earlier checkpoint's drain");
    drain.ended.wait();
  }
  try {
    write_run_folder(save_world_, request, write_own);
  } catch (const Error&) {
    stop_unless_finite();
    throw;
  }
  announce(run_dir_ / "checkpoints", "");
  return std::nullopt;
}

Saver::LocalSave Saver::write_local(const Request& request,
                                    const std::function<WrittenShard(fs::path)>& write) {
  const World& world = save_world_;
  const fs::path folder = step_folder(local_->checkpoints(), request.info.step);
  LocalSave save{request};
  // An earlier attempt at this step may have left other ranks' shards.
  on_local_disks(world, [&] {
    if (local_->leads_node()) discard(folder);
  });
  on_local_disks(world, [&] {
    save.shard = write(folder);
    save.file = std::make_shared<File>(folder / shard_name(world.rank()));
  });
  local_->copy_to_next_node(world, folder);

  const std::vector<std::string> shards = world.all_gather(save.shard.listing);
  std::string manifest;
  world.on_root([&] { manifest = make_manifest(shards, request.info, side_files_); });
  manifest = world.broadcast(std::move(manifest));
  on_local_disks(world, [&] {
    if (local_->leads_node()) write_manifest(folder, manifest, side_files_);
  });
  on_local_disks(world, [&] {
    if (!local_->leads_node()) return;
    prune_checkpoints(local_->checkpoints(), request.info.step, keep_, request.spared);
  });
  return save;
}

// Returns false, and leaves nothing, if `write` gave up on some rank.
bool Saver::write_run_folder(const World& world, const Request& request,
                             const std::function<std::optional<WrittenShard>(fs::path)>& write) {
  const auto start = Clock::now();
  const fs::path checkpoints = run_dir_ / "checkpoints";
  const fs::path folder = step_folder(checkpoints, request.info.step);
  std::optional<WrittenShard> shard;
  try {
    world.together([&] { shard = write(folder); });
    if (world.any(!shard)) {
      world.on_root([&] { discard(folder); });
      return false;
    }
    commit_checkpoint(world, folder, *shard, request.info, side_files_);
  } catch (const Error& error) {
    world.on_root([&] { discard(folder); });
    throw Error(
        "step {} could not be saved: {}. Earlier checkpoints are unharmed; once the disk has room "
        "and works, the same command resumes",
        request.info.step, error.what());
  }
  run_folder_seconds_ = std::max(run_folder_seconds_.load(), seconds_since(start));
  world.on_root([&] {
    warn_on_failure(
        [&] { prune_checkpoints(checkpoints, request.info.step, keep_, request.spared); });
  });
  return true;
}

void Saver::drain(const LocalSave& save, const std::stop_token& stop) {
  const int64_t step = save.request.info.step;
  const Activity activity(fmt::format("the drain of step {} to the run folder", step));
  const auto start = Clock::now();
  const bool arrived = write_run_folder(drain_world_, save.request, [&](const fs::path& folder) {
    const bool whole = copy_shard(*save.file, save.shard, folder, stop);
    return whole ? std::optional(save.shard) : std::nullopt;
  });
  if (arrived) {
    log::info("drained {} in {:.1f} s", step_folder(run_dir_ / "checkpoints", step).string(),
              seconds_since(start));
  }
}

}  // namespace riata
