#include "layout/allocation.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/host_memory.h"
#include "ops/device.h"

namespace riata {
namespace {

at::ScalarType read_precision(const LayoutOptions& options, const Model& model,
                              const Allocation& allocation) {
  const std::string& asked = options.precision;
  const bool lacks_bf16 = allocation.gpus && allocation.generation < kAmpere;
  if (asked == "bf16" && lacks_bf16) {
    throw InputError("GPUs older than Ampere have no bf16; use --precision fp16 or fp32");
  }
  if (asked == "fp8" && allocation.gpus && allocation.generation < kHopper) {
    throw InputError("GPUs older than Hopper have no FP8; use --precision {}",
                     lacks_bf16 ? "fp16 or fp32" : "bf16");
  }
  if (asked == "fp16" && model.overflows_fp16) {
    throw InputError("this model's activations overflow in fp16; use --precision bf16 or fp32");
  }
  if (asked == "fp32" || (asked == "auto" && !allocation.gpus)) return at::kFloat;
  if (asked != "fp16" && !lacks_bf16) return at::kBFloat16;
  return model.overflows_fp16 ? at::kFloat : at::kHalf;
}

std::optional<int64_t> read_recompute(const std::string& asked, const Model& model) {
  if (asked == "auto") return std::nullopt;
  if (asked == "none") return 0;
  return asked == "all" ? model.blocks() : std::min<int64_t>(std::stoll(asked), model.blocks());
}

int read_shard_within(const std::string& asked, const Allocation& allocation) {
  if (asked == "all") return 0;
  const int group = asked == "node" ? allocation.ranks_per_node : std::stoi(asked);
  if (group >= allocation.ranks) return 0;
  if (allocation.ranks % group != 0) {
    throw InputError(
        "--shard-within {} makes groups of {}, which don't divide the {} ranks; give every node as "
        "many ranks, or choose another group",
        asked, group, allocation.ranks);
  }
  return group;
}

}  // namespace

Allocation present_ranks(const World& world, at::Device device) {
  return {.generation = static_cast<int>(world.min(gpu_generation(device))),
          .ranks = world.size(),
          .ranks_per_node = static_cast<int>(world.max(world.local_size()))};
}

Allocation present_allocation(const LayoutOptions& options, const World& world, at::Device device,
                              at::ScalarType precision) {
  Allocation allocation = present_ranks(world, device);
  if (options.shard_within == "node" &&
      world.any(world.local_size() != allocation.ranks_per_node)) {
    throw InputError(
        "--shard-within node needs as many ranks on every node; give sbatch --ntasks-per-node");
  }
  const auto least = [&](auto value) {
    return static_cast<double>(std::max<int64_t>(world.min(static_cast<int64_t>(value)), 1));
  };
  allocation.host_memory = least(job_memory() / world.local_size());
  allocation.device_memory = allocation.host_memory;
  if (const std::optional<Card> card = card_of(device)) {
    allocation.device_memory = least(free_gpu_memory(device)) + kCudaContextBytes + kNcclBytes;
    allocation.flops = least(peak_flops(device, precision));
    allocation.memory_rate = least(card->memory_rate());
    allocation.node_link = least(card->link_rate());
  }
  if (options.memory_limit) allocation.device_memory = least(*options.memory_limit);
  return allocation;
}

std::string objection_to_experts(int64_t expert_parallel, const Model& model, int ranks,
                                 int shard_within) {
  if (expert_parallel == 1) return "";
  if (model.routers == 0) return "this model has no experts";
  if (model.experts % expert_parallel != 0)
    return fmt::format("it must divide a layer's {} experts", model.experts);
  if (ranks % expert_parallel != 0) return fmt::format("it must divide the {} ranks", ranks);
  if (shard_within > 0 && shard_within % expert_parallel != 0 &&
      expert_parallel % shard_within != 0)
    return fmt::format("it must divide --shard-within's {} ranks, or be a multiple of them",
                       shard_within);
  return "";
}

LayoutRequest read_request(const LayoutOptions& options, const Model& model,
                           const Allocation& allocation) {
  LayoutRequest request{.precision = read_precision(options, model, allocation),
                        .fp8 = options.precision == "fp8",
                        .micro_batch_tokens = options.micro_batch_tokens,
                        .recompute = read_recompute(options.recompute, model),
                        .shard_within = read_shard_within(options.shard_within, allocation),
                        .prefetch = options.prefetch};
  if (const auto asked = request.expert_parallel = options.expert_parallel) {
    const std::string objection =
        objection_to_experts(*asked, model, allocation.ranks, request.shard_within);
    if (!objection.empty())
      throw InputError("--expert-parallel is {}, but {}; leave it out, and Riata chooses", *asked,
                       objection);
  }
  if (options.zero != "auto") request.zero = std::stoi(options.zero);
  if (const std::string& offload = options.offload; offload != "none") {
    request.offload = offload == "all" ? Offload::kAll : Offload::kOptimizer;
  }
  return request;
}

}  // namespace riata
