// What a layout is chosen from: the machines, and what the options fix.
#pragma once

#include <optional>

#include "cluster/world.h"
#include "engine/layout.h"
#include "model/model.h"
#include "ops/card.h"
#include "options/options.h"

namespace riata {

struct LayoutOptions : Options {
  std::string precision = text("precision");
  std::string kernels = text("kernels");
  std::string zero = text("zero");
  std::string recompute = text("recompute");
  std::string offload = text("offload");
  std::string shard_within = text("shard_within");
  bool tf32 = flag("tf32");
  bool show_program = flag("show_program");
  std::optional<int64_t> micro_batch_tokens = if_given<int64_t>("micro_batch_tokens");
  std::optional<int64_t> prefetch = if_given<int64_t>("prefetch");
  std::optional<int64_t> expert_parallel = if_given<int64_t>("expert_parallel");
  std::optional<int64_t> context_parallel = if_given<int64_t>("context_parallel");
  std::optional<int64_t> pipeline_stages = if_given<int64_t>("pipeline_stages");
  std::optional<int64_t> pipeline_chunks = if_given<int64_t>("pipeline_chunks");
  std::optional<int64_t> mlp_tile_tokens = if_given<int64_t>("mlp_tile_tokens");
  std::optional<bool> keep_attention = if_given<bool>("keep_attention");
  std::optional<bool> offload_activations = if_given<bool>("offload_activations");
  std::optional<double> link_gbps = if_given<double>("link_gbps");
  std::optional<int64_t> memory_limit = if_given<int64_t>("memory_limit");

  // For scoring, where each rank has the whole model, though a recipe divides it for training.
  [[nodiscard]] LayoutOptions undivided() const {
    LayoutOptions alone = *this;
    alone.expert_parallel = alone.context_parallel = alone.pipeline_stages = alone.pipeline_chunks =
        std::nullopt;
    return alone;
  }
};

// What a run has to work with. Sizes are in bytes, and rates are a second.
struct Allocation {
  int generation = 0;  // of the GPUs, as in ops/card.h; 0 for CPUs
  bool gpus = generation > 0;
  int ranks = 1;
  int ranks_per_node = 1;
  double device_memory = 0;  // of a rank; on CPUs, its share of the host's
  double host_memory = 0;    // a rank's share
  // A device's peaks, in the compute type, and its links one way. Zero stands for a common figure.
  double flops = 0;
  double memory_rate = 0;
  double node_link = 0;
  double network = 0;  // of a node
};

// Allowances for what CUDA and NCCL take of a GPU as they start. An Allocation's memory includes
// them, so where a run finds that they took more, it has that much less.
inline constexpr double kCudaContextBytes = 0x1p29;
inline constexpr double kNcclBytes = 0x1p29;

// These two are collective, and the same on every rank. The first has the ranks and the kind of
// device, which is enough to read the request. The second adds memory and rates, so NCCL must have
// taken its buffers by then.
Allocation present_ranks(const World& world, at::Device device);
Allocation present_allocation(const LayoutOptions& options, const World& world, at::Device device,
                              at::ScalarType precision);

// With --link-gbps in place of its links.
Allocation with_given_links(Allocation allocation, const LayoutOptions& options);

// What the options fix of a layout. A search chooses the rest.
struct LayoutRequest {
  at::ScalarType precision = at::kFloat;
  bool fp8 = false;
  std::optional<int> zero;
  std::optional<int64_t> micro_batch_tokens;
  std::optional<int64_t> recompute;
  Offload offload = Offload::kNone;
  int shard_within = 0;
  std::optional<int> prefetch;
  std::optional<int> expert_parallel, context_parallel, stages, chunks_per_stage;
  std::optional<int64_t> mlp_tile_tokens;
  std::optional<bool> keeps_attention, offloads_inputs;

  // With what is open left off.
  [[nodiscard]] Layout least_layout() const;

  // With nothing fixed but the precision and this.
  [[nodiscard]] LayoutRequest only_with(Offload other) const {
    return {.precision = precision, .fp8 = fp8, .offload = other};
  }
};

// Throws InputError for what the model or the allocation can't do.
LayoutRequest read_request(const LayoutOptions& options, const Model& model,
                           const Allocation& allocation);

// Collective. Follows --kernels: takes each fast path that the device offers and that, on every
// rank, gives the plain path's results at this model's sizes.
void choose_fast_paths(const Model& model, const Layout& layout, const LayoutOptions& options,
                       const World& world);

}  // namespace riata
