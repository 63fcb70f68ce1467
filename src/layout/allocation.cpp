#include "layout/allocation.h"

#include <algorithm>

#include "base/error.h"
#include "cluster/host_memory.h"
#include "layout/meshes.h"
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
  return with_given_links(allocation, options);
}

Allocation with_given_links(Allocation allocation, const LayoutOptions& options) {
  if (!options.link_gbps) return allocation;
  allocation.network = *options.link_gbps * 1e9 / 8;
  if (allocation.ranks == allocation.ranks_per_node) allocation.node_link = allocation.network;
  return allocation;
}

Layout LayoutRequest::least_layout() const {
  return {.precision = precision,
          .fp8 = fp8,
          .zero = zero.value_or(3),
          .recompute = recompute.value_or(0),
          .offload = offload,
          .shard_within = shard_within,
          .prefetch = prefetch.value_or(1),
          .expert_parallel = expert_parallel.value_or(1),
          .context_parallel = context_parallel.value_or(1),
          .stages = stages.value_or(1),
          .chunks_per_stage = chunks_per_stage.value_or(1),
          .mlp_tile_tokens = mlp_tile_tokens.value_or(0),
          .keeps_attention = keeps_attention.value_or(false),
          .offloads_inputs = offloads_inputs.value_or(false)};
}

LayoutRequest read_request(const LayoutOptions& options, const Model& model,
                           const Allocation& allocation) {
  LayoutRequest request{.precision = read_precision(options, model, allocation),
                        .fp8 = options.precision == "fp8",
                        .micro_batch_tokens = options.micro_batch_tokens,
                        .recompute = read_recompute(options.recompute, model),
                        .shard_within = read_shard_within(options.shard_within, allocation),
                        .prefetch = options.prefetch,
                        .expert_parallel = options.expert_parallel,
                        .context_parallel = options.context_parallel,
                        .stages = options.pipeline_stages,
                        .chunks_per_stage = options.pipeline_chunks,
                        .mlp_tile_tokens = options.mlp_tile_tokens,
                        .keeps_attention = options.keep_attention,
                        .offloads_inputs = options.offload_activations};
  if (const std::string objection = objection_to(request.least_layout(), model, allocation.ranks);
      !objection.empty())
    throw InputError("{}; leave it out, and Riata chooses", objection);
  if (options.zero != "auto") request.zero = std::stoi(options.zero);
  if (const std::string& offload = options.offload; offload != "none") {
    request.offload = offload == "all" ? Offload::kAll : Offload::kOptimizer;
  }
  return request;
}

}  // namespace riata
