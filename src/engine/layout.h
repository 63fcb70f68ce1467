#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <string>

#include "comm/mesh.h"
#include "engine/schedule.h"

namespace riata {

enum class Offload : uint8_t { kNone, kOptimizer, kAll };

// How a run is laid out on its allocation. None of this changes the result beyond rounding.
struct Layout {
  at::Device device = at::kCPU;
  at::ScalarType precision = at::kFloat;
  bool fp8 = false;  // in the blocks' matmuls, while training in bf16
  int zero = 0;
  int64_t micro_batch_tokens = 0;
  int64_t recompute = 0;  // blocks, from the first
  Offload offload = Offload::kNone;
  int shard_within = 0;  // the ranks that share one copy of the state; 0 for all
  int prefetch = 1;      // how many units ahead streamed weights are fetched
  int expert_parallel = 1;
  int context_parallel = 1;
  int stages = 1;  // of the pipeline
  int chunks_per_stage = 1;
  std::vector<size_t> cuts;  // the first unit of each chunk but the first
  // For long examples.
  int64_t mlp_tile_tokens = 0;
  bool keeps_attention = false;  // of a recomputed block, beside its input
  bool offloads_inputs = false;  // of those blocks

  [[nodiscard]] MeshShape mesh(int ranks) const {
    const int own = ranks / stages;
    const int shards = zero == 0 ? 1 : (shard_within == 0 ? own : std::min(shard_within, own));
    return {ranks, shards, expert_parallel, stages, context_parallel};
  }
  // Putting off the weights' gradients holds on to activations, which recomputing is there to free.
  [[nodiscard]] Pipeline pipeline(int micro_batches, bool backward) const {
    return {stages, stages * chunks_per_stage, micro_batches, backward,
            backward && stages > 1 && !shards_gradients() && recompute == 0};
  }
  // In a micro-batch, over the ranks that divide it.
  [[nodiscard]] int64_t shared_tokens() const { return micro_batch_tokens * context_parallel; }
  // Whether a pass needs no transfers but those between stages.
  [[nodiscard]] bool keeps_links_free() const {
    return !shards_gradients() && expert_parallel == 1 && context_parallel == 1;
  }
  [[nodiscard]] bool shards_gradients() const { return zero >= 2; }
  [[nodiscard]] bool shards_weights() const { return zero >= 3; }
  [[nodiscard]] bool offloads_optimizer() const { return offload != Offload::kNone; }
  [[nodiscard]] bool offloads_weights() const { return offload == Offload::kAll; }
  // Whether the device holds a buffer's weights only while a unit reads them.
  [[nodiscard]] bool streams_weights() const { return shards_weights() || offloads_weights(); }

  [[nodiscard]] std::string precision_name() const;
  // The flags that ask for it, such as "--zero 3 --precision bf16 ...".
  [[nodiscard]] std::string flags() const;
};

}  // namespace riata
