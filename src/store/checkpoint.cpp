#include "store/checkpoint.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/hash.h"
#include "cluster/progress.h"
#include "cluster/world.h"
#include "store/manifest.h"
#include "store/safetensors.h"

namespace riata {
namespace {

// Reading any part of a piece means hashing all of it, so this bounds the waste.
constexpr int64_t kMaxPieceElements = 8 << 20;
constexpr size_t kStretchBytes = 1 << 20;  // Hashed, then written while it is still in cache.
constexpr std::string_view kStepPrefix = "step-";

std::vector<WrittenPiece> cut_into_pieces(std::span<const Slice> slices) {
  std::vector<WrittenPiece> pieces;
  for (const Slice& slice : slices) {
    int64_t done = 0;
    do {  // An empty slice still makes its tensor known.
      Slice part = slice;
      part.first += done;
      part.count = std::min(slice.count - done, kMaxPieceElements);
      part.data = static_cast<const std::byte*>(slice.data) + (done * size_of(slice.dtype));
      done += part.count;
      pieces.push_back({std::move(part)});
    } while (done < slice.count);
  }
  std::ranges::stable_partition(pieces, [](const auto& piece) { return piece.slice.count > 0; });
  return pieces;
}

uint64_t write_and_hash(SafetensorsWriter& writer, size_t entry, const Slice& slice,
                        const StretchFilter& filter) {
  const std::span bytes(static_cast<const std::byte*>(slice.data),
                        slice.count * size_of(slice.dtype));
  Hasher hasher;
  for (size_t at = 0; at < bytes.size(); at += kStretchBytes) {
    auto stretch = bytes.subspan(at, std::min(kStretchBytes, bytes.size() - at));
    if (filter) stretch = filter(stretch);
    hasher.add_bytes(stretch.data(), stretch.size());
    writer.write(entry, at, stretch);
    note_progress();
  }
  return hasher.value();
}

// The manifest goes first, so that a crash can't leave a folder that only looks complete.
void remove_manifest(const fs::path& folder) {
  if (fs::remove(folder / kManifestName)) File(folder).sync();
}

void remove_checkpoint(const fs::path& folder) {
  if (!fs::is_symlink(folder)) remove_manifest(folder);
  fs::remove_all(folder);
}

std::optional<int64_t> step_of(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  const char* end = name.data() + name.size();
  int64_t step = 0;
  const auto result = std::from_chars(name.data() + kStepPrefix.size(), end, step);
  if (result.ec != std::errc() || result.ptr != end || step < 0) return std::nullopt;
  return step;
}

}  // namespace

fs::path step_folder(const fs::path& checkpoints, int64_t step) {
  return checkpoints / fmt::format("{}{}", kStepPrefix, step);
}

std::string shard_name(int rank) { return fmt::format("rank-{:05}.safetensors", rank); }

WrittenShard write_shard(const fs::path& folder, int rank, std::span<const Slice> slices,
                         const StretchFilter& filter) {
  fs::create_directories(folder);
  remove_manifest(folder);

  std::vector<WrittenPiece> pieces = cut_into_pieces(slices);
  std::vector<SafetensorsWriter::Entry> entries;
  for (const WrittenPiece& piece : pieces) {
    const Slice& slice = piece.slice;
    if (slice.count == 0) break;
    entries.push_back(
        {fmt::format("{}@{}", slice.tensor, slice.first), {slice.count}, slice.dtype});
  }
  SafetensorsWriter writer(folder / shard_name(rank), entries);
  std::vector<WrittenShard::Checksum> checksums;
  for (size_t i = 0; i < entries.size(); ++i) {
    pieces[i].offset = writer.offset(i);
    pieces[i].xxh3 = write_and_hash(writer, i, pieces[i].slice, filter);
    checksums.push_back({pieces[i].offset, entries[i].bytes(), pieces[i].xxh3});
  }
  writer.finish();
  File(folder).sync();
  return {describe_shard(shard_name(rank), writer.size(), pieces), std::move(checksums)};
}

bool copy_shard(const File& from, const WrittenShard& shard, const fs::path& folder,
                const std::stop_token& stop) {
  fs::create_directories(folder);
  remove_manifest(folder);
  const File to(folder / from.path().filename(), File::Mode::kCreate);
  std::vector<std::byte> stretch(kStretchBytes);
  const auto copy_and_hash = [&](uint64_t offset, uint64_t size) {
    Hasher hasher;
    for (uint64_t at = offset; at < offset + size; at += kStretchBytes) {
      const size_t length = std::min<uint64_t>(kStretchBytes, offset + size - at);
      from.read_at(at, stretch.data(), length);
      hasher.add_bytes(stretch.data(), length);
      to.write_at(at, stretch.data(), length);
      note_progress();
    }
    return hasher.value();
  };
  uint64_t header_size = from.size();
  for (const auto& [offset, size, xxh3] : shard.checksums)
    header_size = std::min(header_size, offset);
  copy_and_hash(0, header_size);
  for (const auto& [offset, size, xxh3] : shard.checksums) {
    if (stop.stop_requested()) return false;
    if (copy_and_hash(offset, size) != xxh3) {
      throw Error("{} has changed since it was written, so its disk is failing",
                  from.path().string());
    }
  }
  to.sync();
  File(folder).sync();
  return true;
}

void write_manifest(const fs::path& folder, std::string_view manifest,
                    const SideFiles& side_files) {
  write_side_files(folder, side_files);
  File(folder).sync();
  write_file_atomically(folder / kManifestName, manifest);
  File(folder / "..").sync();
}

void commit_checkpoint(const World& world, const fs::path& folder, const WrittenShard& shard,
                       const CheckpointInfo& info, const SideFiles& side_files) {
  const std::vector<std::string> shards = world.all_gather(shard.listing);
  world.on_root([&] {
    const std::string manifest = make_manifest(shards, info, side_files);
    // An earlier attempt at this step may have had more ranks.
    for (int rank = world.size(); fs::remove(folder / shard_name(rank));) ++rank;
    write_manifest(folder, manifest, side_files);
  });
}

std::vector<CheckpointFolder> list_checkpoints(const fs::path& checkpoints) {
  std::vector<CheckpointFolder> folders;
  if (!fs::is_directory(checkpoints)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoints)) {
    const auto step = step_of(entry.path().filename().string());
    if (!step || !entry.is_directory()) continue;
    folders.push_back({*step, entry.path(), fs::exists(entry.path() / kManifestName)});
  }
  std::ranges::sort(folders, std::greater(), &CheckpointFolder::step);
  return folders;
}

Checkpoint open_checkpoint(const fs::path& folder) {
  return open_checkpoint(std::make_shared<Files>(std::vector{folder}, 1));
}

void prune_checkpoints(const fs::path& checkpoints, int64_t step, int keep,
                       std::optional<int64_t> spared) {
  if (!fs::exists(step_folder(checkpoints, step) / kManifestName)) {
    throw Error("step {} has no complete checkpoint in {}, so the others must stay", step,
                checkpoints.string());
  }
  int kept = 0;
  for (const CheckpointFolder& folder : list_checkpoints(checkpoints)) {
    if (folder.step == step || (folder.step < step && folder.has_manifest && kept < keep)) {
      ++kept;
    } else if (folder.step != spared) {
      remove_checkpoint(folder.path);
    }
  }
}

void remove_checkpoints(const fs::path& checkpoints) {
  std::vector<CheckpointFolder> folders = list_checkpoints(checkpoints);
  for (; !folders.empty(); folders.pop_back()) remove_checkpoint(folders.back().path);
}

}  // namespace riata
