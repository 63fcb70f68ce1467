#include "plan/disks.h"

#include "engine/placement.h"

namespace riata {
namespace {

// On the file system that will hold `path`.
std::optional<double> free_space(const fs::path& path) {
  for (fs::path at = fs::absolute(path); at.has_relative_path(); at = at.parent_path()) {
    std::error_code missing;
    const fs::space_info space = fs::space(at, missing);
    if (!missing) return static_cast<double>(space.available);
  }
  return std::nullopt;
}

}  // namespace

double checkpoint_bytes(const Model& model) {
  return kStateBytes * static_cast<double>(model.trained_parameters());
}

std::vector<Disk> plan_disks(const PlanOptions& options, const Model& model,
                             const Machines& machines) {
  const double checkpoint = checkpoint_bytes(model);
  // A new one is whole before an old one goes. The gathered model later takes less than that.
  const int64_t shared = options.checkpoints.keep + (options.checkpoints.keep_best ? 2 : 1);
  std::vector<Disk> disks{
      {.checkpoints = shared,
       .needed = static_cast<double>(shared) * checkpoint,
       .room = machines.site ? machines.site->scratch_quota : free_space(options.run_dir())}};

  std::optional<double> local_room = machines.node.local_disk;
  if (!local_room && !options.checkpoints.local_dir) return disks;
  if (machines.are_here) local_room = free_space(options.checkpoints.local_dir.value());
  // A node holds its own shards and its neighbour's.
  const double share = machines.nodes == 1 ? 1 : 2.0 / machines.nodes;
  const int64_t local = options.checkpoints.keep + 2;
  disks.push_back({.is_local = true,
                   .checkpoints = local,
                   .needed = static_cast<double>(local) * share * checkpoint,
                   .room = local_room});
  return disks;
}

}  // namespace riata
