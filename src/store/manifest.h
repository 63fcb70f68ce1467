// The JSON of a checkpoint's manifest. `open_checkpoint` in checkpoint.h reads it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "store/checkpoint.h"

namespace riata {

// A part of a slice, as it went into a rank's file.
struct WrittenPiece {
  Slice slice;
  uint64_t offset = 0;
  uint64_t xxh3 = 0;
};

// One rank's share of the manifest.
std::string describe_shard(const std::string& file_name, uint64_t file_size,
                           std::span<const WrittenPiece> pieces);

// Throws if the shards don't cover each tensor exactly once.
std::string make_manifest(const std::vector<std::string>& shards, const CheckpointInfo& info,
                          const SideFiles& side_files);

// Puts the first line, which holds the checksum of all that follows it, in front of `body`.
std::string seal_manifest(std::string_view body);

}  // namespace riata
