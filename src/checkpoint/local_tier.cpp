#include "checkpoint/local_tier.h"

#include <algorithm>
#include <map>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "cluster/progress.h"
#include "store/local_steps.h"

namespace riata {
namespace {

constexpr uint64_t kChunkBytes = 4 << 20;

// The ranks of each node, in the order of their first ranks.
std::vector<std::vector<int>> ranks_by_node(const World& world) {
  const std::vector<std::string> hosts = world.all_gather(World::host_name());
  std::map<std::string, size_t> index;
  std::vector<std::vector<int>> nodes;
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto [node, is_new] = index.emplace(hosts[rank], nodes.size());
    if (is_new) nodes.emplace_back();
    nodes[node->second].push_back(rank);
  }
  return nodes;
}

void copy_from_rank(Files& files, int rank, const fs::path& folder) {
  const std::optional<FileId> file = files.find(shard_name(rank));
  if (!file) throw Error("{} has vanished", (folder / shard_name(rank)).string());
  const auto& copies = files.copies(*file);
  const auto copy = std::ranges::find(copies, rank, &Files::Copy::rank) - copies.begin();
  const File target(folder / shard_name(rank), File::Mode::kCreate);
  std::vector<std::byte> chunk(kChunkBytes);
  for (uint64_t at = 0; at < files.size(*file); at += kChunkBytes) {
    const auto bytes = std::span(chunk).first(std::min(kChunkBytes, files.size(*file) - at));
    files.read(*file, at, bytes, static_cast<size_t>(copy));
    target.write_at(at, bytes.data(), bytes.size());
    note_progress();
  }
}

}  // namespace

LocalTier::LocalTier(const CheckpointOptions& options, const World& world)
    : id_file_(local_id_file(options.run_dir())) {
  if (!options.local_dir) return;
  std::string name;
  world.on_root([&] {
    name = local_name(options.run_dir());
    id_ = read_local_id(options.run_dir());
  });
  base_ = *options.local_dir / world.broadcast(name);
  id_ = world.broadcast(id_);

  const std::vector<std::vector<int>> nodes = ranks_by_node(world);
  nodes_ = nodes.size();
  for (size_t node = 0; node < nodes_; ++node) {
    leads_node_ = leads_node_ || nodes[node].front() == world.rank();
    const std::vector<int>& next = nodes[(node + 1) % nodes_];
    for (size_t i = 0; i < nodes[node].size(); ++i) {
      if (next[i % next.size()] == world.rank()) copied_ranks_.push_back(nodes[node][i]);
    }
  }

  world.together([&] {
    std::error_code error;
    if (leads_node_) fs::create_directories(base_, error);
    if (!error) return;
    throw InputError("cannot make {} on {}: {}; check --local-dir", base_.string(),
                     World::host_name(), error.message());
  });
  if (is_shared(world)) {
    log::warning("several nodes share {}, so it isn't used; give --local-dir a node's own disk",
                 options.local_dir->string());
    base_.clear();
  }
}

bool LocalTier::is_shared(const World& world) const {
  if (nodes_ == 1) return false;
  // Only one node can make a folder that several share.
  const fs::path probe = base_ / world.broadcast(fmt::format("probe-{}", std::random_device()()));
  std::error_code error;  // A failing disk shows at the first save.
  const bool was_there = leads_node_ && !fs::create_directory(probe, error) && !error;
  const bool shared = world.any(was_there);
  if (leads_node_) fs::remove(probe, error);
  return shared;
}

std::vector<int64_t> LocalTier::list_steps(const World& world) const {
  if (!exists() || id_.empty()) return {};
  return steps_on_any_node(checkpoints(), leads_node_, world);
}

void LocalTier::begin(const World& world, bool from_step_0) {
  world.on_root([&] {
    if (from_step_0) fs::remove(id_file_);
    if (!exists() || (!from_step_0 && !id_.empty())) return;
    std::random_device entropy;
    id_ = to_hex((uint64_t{entropy()} << 32U) | entropy());
    write_file_atomically(id_file_, id_ + "\n");
  });
  if (!exists()) return;
  id_ = world.broadcast(id_);
  world.together([&] {
    if (!leads_node_) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(base_)) {
      if (entry.path().filename() != id_) fs::remove_all(entry.path());
    }
  });
}

void LocalTier::copy_to_next_node(const World& world, const fs::path& folder) const {
  if (nodes_ == 1) return;
  Files files(world, {folder}, 0);
  files.serve([&] {
    for (const int rank : copied_ranks_) copy_from_rank(files, rank, folder);
  });
  // Not inside `serve`, where other ranks would wait for this one's answers meanwhile.
  world.together([&] {
    for (const int rank : copied_ranks_) File(folder / shard_name(rank)).sync();
  });
}

}  // namespace riata
