// Writes checkpoints while training goes on.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <optional>
#include <stop_token>

#include "checkpoint/local_tier.h"
#include "checkpoint/snapshot.h"
#include "cluster/world.h"
#include "options/options.h"
#include "report/run_files.h"

namespace riata {

// At most two jobs run in the background, each on its own thread and communicator: a save, which
// copies the state and writes it to the first tier, and a drain, which takes a save from the nodes'
// disks to the run folder. The thread that trains starts and collects both, at points where the
// ranks agree, so all ranks run the same jobs and meet the same errors.
// Every call is collective, but `release_state` and `seconds_to_save`.
class Saver {
 public:
  struct Request {
    CheckpointInfo info;                 // only rank 0's counts, but for the step
    std::optional<int64_t> spared;       // a step that rotation leaves alone
    bool to_local_disks = true;          // if there are any
    bool must_reach_run_folder = false;  // A drain may skip it for a later one otherwise.
    bool blocks = false;
  };

  Saver(const CheckpointOptions& options, const World& world, const LocalTier& local,
        Snapshot snapshot, SideFiles side_files, int64_t room_for_copy);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  // After an error on all ranks, the newest save still reaches the run folder.
  ~Saver();

  // Waits for the save before, and starts this one.
  void save(Request request);
  // Returns once the state may be updated again.
  void release_state();
  // For each step: throws what a background job has met, and starts a drain if one is due.
  void poll();
  // Returns once the newest save is in the run folder.
  void finish();

  // How long a save may take to reach the run folder. Until one has, it is a guess from the size.
  [[nodiscard]] double seconds_to_save(double largest_guess) const;

 private:
  struct LocalSave {
    Request request;
    std::shared_ptr<File> file;  // Held open, it outlasts rotation.
    WrittenShard shard;
  };
  struct Drain {
    std::shared_future<void> ended;
    std::stop_source stop;
  };

  bool has_buffer();
  void collect_save();
  void collect_drain();
  void start_drain();

  // These run in the background.
  std::optional<LocalSave> write(const Request& request, bool from_copy, const Drain& drain);
  LocalSave write_local(const Request& request, const std::function<WrittenShard(fs::path)>& write);
  bool write_run_folder(const World& world, const Request& request,
                        const std::function<std::optional<WrittenShard>(fs::path)>& write);
  void drain(const LocalSave& save, const std::stop_token& stop);

  const World* world_;
  const World save_world_{World::Waits::kNapping};
  const World drain_world_{World::Waits::kNapping};
  const LocalTier* local_;
  fs::path run_dir_;
  int keep_;
  int64_t buffer_limit_;
  int64_t room_for_copy_;
  SideFiles side_files_;
  Snapshot snapshot_;
  int64_t total_bytes_;
  std::optional<bool> has_buffer_;

  std::atomic<double> paused_seconds_ = 0;  // for the newest save
  std::atomic<double> local_seconds_ = 0;   // the longest so far
  std::atomic<double> run_folder_seconds_ = 0;

  std::promise<void> copying_;
  std::future<void> copied_;
  std::future<std::optional<LocalSave>> saving_;
  std::optional<LocalSave> undrained_;
  Drain draining_;
};

}  // namespace riata
