#include "comm/setup.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/places.h"
#include "comm/backends.h"
#include "comm/gpus.h"

namespace riata {
namespace {

// Training on the CPUs of a GPU node would waste the allocation, so it is never a fallback.
at::Device local_device(const std::string& wanted, int local_rank) {
  if (wanted == "cpu") return at::kCPU;
  const std::string host = World::host_name();
  if (count_visible_gpus() == 0) {
    if (wanted == "auto") return at::kCPU;
    throw InputError("--device cuda, but no NVIDIA GPU is visible on {}; ask for a GPU node", host);
  }
  if constexpr (kWithCuda) {
    const int count = count_usable_gpus();
    if (count == 0) {
      throw InputError(
          "the NVIDIA driver on {} is too old for this build's CUDA; build for an older CUDA "
          "(RIATA_CUDA=12 env/run ...), or pass --device cpu",
          host);
    }
    // This is right both when a rank sees every GPU and when it sees only its own.
    const int index = local_rank % count;
    use_gpu(index);
    return {at::kCUDA, static_cast<c10::DeviceIndex>(index)};
  } else {
    static_cast<void>(local_rank);
    throw InputError(
        "{} has a GPU, but this Riata was built without CUDA; build it with CUDA (RIATA_CUDA=1 "
        "env/run ...), or pass --device cpu",
        host);
  }
}

// Runs each collective once, on small whole numbers, whose sums are exact in any order.
at::Tensor sample_results(Collectives& collectives, at::Device device, bool exchanges) {
  constexpr int64_t kShard = 61;
  const auto options = at::TensorOptions(at::kFloat).device(device);
  const at::Tensor summed =
      at::arange(kShard * collectives.size(), options).add_(collectives.rank()).remainder_(127);
  const at::Tensor gathered = summed.clone();
  const at::Tensor shard = at::empty({kShard}, options);
  collectives.all_reduce(summed).wait();
  collectives.reduce_scatter(gathered, shard).wait();
  collectives.all_gather(gathered, shard).wait();
  const at::Tensor exchanged = at::empty({exchanges ? gathered.numel() : 0}, options);
  const std::vector<int64_t> counts(collectives.size(), kShard);
  if (exchanges) collectives.all_to_all(gathered, exchanged, counts, counts).wait();
  collectives.synchronize();
  return at::cat({summed, shard, gathered, exchanged}).cpu();
}

// A broken GPU link or driver setting can make NCCL return wrong sums without an error.
[[maybe_unused]] void check_against_ring(Collectives& nccl, const World& world, at::Device device,
                                         bool exchanges) {
  const at::Tensor expected = sample_results(*make_ring(world), at::kCPU, exchanges);
  if (world.any(!sample_results(nccl, device, exchanges).equal(expected))) {
    throw Error(
        "NCCL and MPI gave different sums in the start-up check; try NCCL_P2P_DISABLE=1, or "
        "--collectives ring");
  }
}

std::unique_ptr<Collectives> make_backend(const std::string& wanted, const World& world,
                                          at::Device device, bool exchanges) {
  if (device.is_cpu()) {
    if (wanted == "nccl") throw InputError("--collectives nccl needs GPUs; on CPUs, use ring");
    return make_ring(world);
  }
  if constexpr (kWithCuda) {
    // NCCL takes ranks with different host ids to be on different nodes, even on one GPU.
    const std::vector<std::string> gpus =
        world.all_gather(World::host_name() + environment_variable("NCCL_HOSTID").value_or("") +
                         gpu_uuid(device.index()));
    const size_t distinct = std::set(gpus.begin(), gpus.end()).size();
    if (wanted != "ring" && distinct == gpus.size()) {
      std::unique_ptr<Collectives> nccl = make_nccl(world, device);
      check_against_ring(*nccl, world, device, exchanges);
      return nccl;
    }
    if (wanted == "nccl") {
      throw InputError(
          "NCCL needs a GPU for each rank, but {} ranks share {}; start one rank a GPU, or use "
          "--collectives ring",
          gpus.size(), distinct);
    }
    if (wanted == "auto") {
      log::warning("{} ranks share {} GPU(s), so tensors travel through host memory, not NCCL",
                   gpus.size(), distinct);
    }
  }
  return make_staged_ring(world, device);
}

}  // namespace

at::Device choose_device(const CommOptions& options, const World& world) {
  at::Device device = at::kCPU;
  world.together([&] { device = local_device(options.device, world.local_rank()); });
  const int64_t on_gpus = world.sum(device.is_cuda() ? 1 : 0);
  if (on_gpus != 0 && on_gpus != world.size()) {
    throw InputError("only {} of {} ranks see a GPU; give every rank one, or pass --device cpu",
                     on_gpus, world.size());
  }
  return device;
}

std::unique_ptr<Collectives> make_collectives(const CommOptions& options, const World& world,
                                              at::Device device, bool exchanges) {
  const std::string& wanted = options.collectives;
  const std::string& compression = options.gradient_compression;
  std::unique_ptr<Collectives> collectives = make_backend(wanted, world, device, exchanges);
  if (compression != "none" && world.size() > 1) {
    const at::ScalarType wire = compression == "fp16" ? at::kHalf : at::kBFloat16;
    collectives = with_compression(std::move(collectives), wire);
  }
  if (wanted == "delayed") collectives = with_delay(std::move(collectives));
  return collectives;
}

Mesh make_mesh(const CommOptions& options, const World& world, at::Device device,
               const MeshShape& shape, Mesh earlier) {
  std::map<std::pair<int, int>, std::shared_ptr<Collectives>> made;
  for (const MeshAxis old : kMeshAxes) {
    const std::pair bounds = earlier.shape.bounds(old);
    const bool is_of_use =
        std::ranges::any_of(kMeshAxes, [&](MeshAxis axis) { return shape.bounds(axis) == bounds; });
    if (is_of_use && earlier.shape.size(old) > 1)
      made[bounds] = earlier.groups.at(static_cast<size_t>(old));
  }
  earlier = {};  // so that the memory of the others is free for the next
  Mesh mesh;
  mesh.shape = shape;
  // A launcher may deal the ranks out to the nodes in turn.
  mesh.place = world.split(0, world.node_leader()).rank();
  for (const MeshAxis axis : kMeshAxes) {
    // A lone rank gets a back end too, which waits for its GPU and tries NCCL out.
    if (shape.size(axis) == 1 && !(world.size() == 1 && axis == kMeshAxes[0])) continue;
    std::shared_ptr<Collectives>& group = made[shape.bounds(axis)];
    if (!group) {
      const bool exchanges = std::ranges::any_of(
          std::array{MeshAxis::kPipeline, MeshAxis::kExpert, MeshAxis::kContext},
          [&](MeshAxis other) { return shape.bounds(other) == shape.bounds(axis); });
      group = make_collectives(options, world.split(shape.group(mesh.place, axis), mesh.place),
                               device, exchanges);
    }
    mesh.groups.at(static_cast<size_t>(axis)) = group;
  }
  return mesh;
}

}  // namespace riata
