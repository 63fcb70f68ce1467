// Riata's checkpoints: a safetensors file a rank, and a manifest that is put in place last.
// docs/checkpoint-format.md describes the files.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "store/catalog.h"
#include "store/model_folder.h"

namespace riata {

class World;

inline constexpr std::string_view kManifestName = "manifest.json";
inline constexpr std::string_view kWeightsPrefix = "weights/";

// A flat range of a tensor in host memory. Over all ranks, slices must cover each tensor once.
struct Slice {
  std::string tensor;  // "weights/NAME", "adam_m/NAME" or "adam_v/NAME".
  Shape shape;         // Of the whole tensor.
  DType dtype = DType::kF32;
  int64_t first = 0;
  int64_t count = 0;
  const void* data = nullptr;  // Element `first`.
};

// What the trainer says about a checkpoint. Weights are named here without "weights/".
struct CheckpointInfo {
  int64_t step = 0;
  bool finished = false;
  std::string state = "{}";  // JSON that only the trainer reads.
  // None for a run from scratch. Once opened, `tensors` has only those that pass through.
  std::optional<BaseModel> base;
  std::map<std::string, DType> export_dtypes;  // A weight not listed keeps its stored type.
  std::map<std::string, std::string> aliases;  // A further name to export -> the weight's name.
};

// checkpoints/step-N
fs::path step_folder(const fs::path& checkpoints, int64_t step);

// rank-00003.safetensors
std::string shard_name(int rank);

// What write_shard hands to commit_checkpoint and copy_shard.
struct WrittenShard {
  struct Checksum {
    uint64_t offset = 0;
    uint64_t size = 0;
    uint64_t xxh3 = 0;
  };
  std::string listing;
  std::vector<Checksum> checksums;  // They cover all of the file but its header.
};

// Is given each stretch of a slice before it is written, and returns those bytes in host memory.
using StretchFilter = std::function<std::span<const std::byte>(std::span<const std::byte>)>;

// Writes and syncs this rank's file. Calls no MPI, so any thread may call it. A checkpoint that
// was already in `folder` stops being complete.
WrittenShard write_shard(const fs::path& folder, int rank, std::span<const Slice> slices,
                         const StretchFilter& filter = {});

// The same from a file that write_shard wrote, whose checksums it checks. Returns false if it was
// stopped before the end.
bool copy_shard(const File& from, const WrittenShard& shard, const fs::path& folder,
                const std::stop_token& stop);

// Completes the checkpoint in `folder`, whose shards are all synced.
void write_manifest(const fs::path& folder, std::string_view manifest, const SideFiles& side_files);

// Collective: writes the side files, then the manifest. Only rank 0's `info` and `side_files`
// count.
void commit_checkpoint(const World& world, const fs::path& folder, const WrittenShard& shard,
                       const CheckpointInfo& info, const SideFiles& side_files);

struct CheckpointFolder {
  int64_t step = 0;
  fs::path path;
  bool has_manifest = false;  // False if its save never ended.
};

// Newest first. Empty if `checkpoints` doesn't exist.
std::vector<CheckpointFolder> list_checkpoints(const fs::path& checkpoints);

struct Checkpoint {
  CheckpointInfo info;
  Catalog catalog;
  std::string id;  // The manifest's checksum.
  SideFiles side_files;
};

// Reads the manifest. Throws InputError if it is damaged, or naming the files that are missing
// or cut short. The pieces' checksums are checked as they are read.
Checkpoint open_checkpoint(const fs::path& folder);

// The same for a checkpoint spread over several folders or nodes. Call it inside `files->serve`.
Checkpoint open_checkpoint(const std::shared_ptr<Files>& files);

// Call on one rank, once `step` is committed. Keeps that checkpoint, the complete ones before it
// up to `keep` in all, and `spared`. Unfinished saves go too, and so do later steps, which the
// run has abandoned.
void prune_checkpoints(const fs::path& checkpoints, int64_t step, int keep,
                       std::optional<int64_t> spared = std::nullopt);

// Oldest first, so that what a crash leaves still resumes from the newest.
void remove_checkpoints(const fs::path& checkpoints);

}  // namespace riata
