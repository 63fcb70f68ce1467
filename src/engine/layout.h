#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>
#include <string>

namespace riata {

class Options;
struct Model;

enum class Offload : uint8_t { kNone, kOptimizer, kAll };

// How a run is laid out on its allocation. None of this changes the result beyond rounding.
struct Layout {
  at::Device device = at::kCPU;
  at::ScalarType precision = at::kFloat;
  bool fp8 = false;  // in the blocks' products, while training in bf16
  int zero = 0;
  int64_t micro_batch_tokens = 0;
  int64_t recompute = 0;  // blocks, from the first
  Offload offload = Offload::kNone;
  int shard_within = 0;  // the ranks that share one copy of the state; 0 for all
  int prefetch = 1;      // how many visits ahead streamed weights are fetched

  [[nodiscard]] int shards(int ranks) const {
    return zero == 0 ? 1 : (shard_within == 0 ? ranks : shard_within);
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

// What the options fix of a layout. The planner chooses the rest.
struct LayoutWishes {
  at::ScalarType precision = at::kFloat;
  bool fp8 = false;
  std::optional<int> zero;
  std::optional<int64_t> micro_batch_tokens;
  std::optional<int64_t> recompute;
  Offload offload = Offload::kNone;
  int shard_within = 0;
  std::optional<int> prefetch;

  // With nothing fixed but the precision and this.
  [[nodiscard]] LayoutWishes only_with(Offload other) const {
    return {.precision = precision, .fp8 = fp8, .offload = other};
  }
};

// What a run has to work with. Sizes are in bytes, and rates are a second.
struct Allocation {
  bool gpus = false;
  bool ampere = false;  // or later, which have bf16 and FlashAttention
  bool hopper = false;  // or later, which have FP8 and cuDNN's attention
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

// Throws InputError for what the model or the allocation can't do.
LayoutWishes read_wishes(const Options& options, const Model& model, const Allocation& allocation);

}  // namespace riata
