#include "layout/memory.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "engine/schedule.h"
#include "ops/cpu/arena.h"

namespace riata {
namespace {

constexpr double kMiB = 0x1p20;
constexpr double kFp32 = 4;

// Measured on CPUs: the resident part of LibTorch and MPI, and as a share of activations and
// buffers, the small tensors that no rule counts.
constexpr double kCpuProcessBytes = 175 * kMiB;
constexpr double kUncountedShare = 0.02;
// Allowances, which no GPU has confirmed: the gaps that its allocator leaves, as a share of
// activations and buffers; the code and workspaces of cuBLAS and cuDNN; and a CUDA process on the
// host.
constexpr double kGapShare = 0.1;
constexpr double kGpuWorkspaceBytes = 256 * kMiB;
constexpr double kGpuProcessBytes = 2048 * kMiB;

// Goes through the visits as Engine::walk does, and counts instead of allocating.
class DryRun {
 public:
  DryRun(const Model& model, const Layout& layout, const Allocation& allocation)
      : model_(model), layout_(layout), allocation_(allocation), estimate_(plan_buffers(model)) {
    for (const auto& members : estimate_.members) {
      sizes_.push_back(static_cast<double>(padded_size(members, allocation.ranks)));
    }
  }

  void count_state(bool training) {
    double all = 0;
    double trained = 0;
    for (size_t buffer = 0; buffer < sizes_.size(); ++buffer) {
      all += sizes_[buffer];
      if (training && estimate_.members[buffer].front()->trained) trained += sizes_[buffer];
    }
    const double shard = trained / shards_;
    const bool has_master = numerics_.element != kFp32;
    const double weights = numerics_.element * (layout_.shards_weights() ? all / shards_ : all);
    const double optimizer = (has_master ? 3 : 2) * kFp32 * shard;
    const auto place = [&](double& on_device, bool offloaded, double bytes) {
      (offloaded && allocation_.gpus ? memory_.host : on_device) += bytes;
    };
    const bool offloads = layout_.offloads_optimizer();
    place(memory_.weights, layout_.offloads_weights(), weights);
    place(memory_.optimizer, offloads, optimizer);
    if (!layout_.shards_gradients()) memory_.gradients += kFp32 * trained;
    if (layout_.shards_gradients() || offloads) place(memory_.gradients, offloads, kFp32 * shard);
    // The host's copy of the weights that it updates.
    if (layout_.offload == Offload::kOptimizer) {
      place(memory_.weights, true, numerics_.element * shard);
    }
    memory_.checkpoint = 3 * kFp32 * trained / allocation_.ranks;
  }

  void walk(bool backward, const BatchShape& shape, bool twice) {
    const std::vector<Visit> visits = plan_visits(model_, estimate_, backward, layout_);
    std::vector<Footprint> units;
    units.reserve(model_.units.size());
    for (size_t unit = 0; unit < model_.units.size(); ++unit) {
      units.push_back(footprint(model_, unit, shape, numerics_));
    }
    gathered_.clear();
    reducing_.clear();
    for (const bool accumulates : {false, true}) {
      if (accumulates && !twice) break;
      double kept = 0;
      for (const Visit& visit : visits) {
        prepare(visit, reads_ahead(visits, visit, layout_.prefetch, /*last_micro_batch=*/!twice));
        const Footprint& unit = units[visit.unit];
        // Without a tape, only the encoder's output and a position bias outlive their unit.
        const bool is_block = model_.units[visit.unit].block != nullptr;
        const double keeps =
            visit.recomputed ? unit.input : (backward || !is_block ? unit.kept : 0);
        if (!visit.forward) kept -= keeps;
        note_peak(kept + unit.scratch + (backward || !is_block ? unit.kept : 3 * unit.input),
                  accumulates);
        if (!visit.backward) kept += keeps;
        conclude(visit);
      }
    }
  }

  [[nodiscard]] Memory result() const {
    Memory memory = memory_;
    memory.runtime = fixed_runtime(allocation_);
    if (allocation_.gpus) {
      memory.runtime += kGapShare * (memory.activations + memory.buffers);
      memory.host += kGpuProcessBytes;
    } else {
      memory.runtime += kArenaSlack + kUncountedShare * (memory.activations + memory.buffers);
    }
    return memory;
  }

 private:
  void prepare(const Visit& visit, const std::vector<size_t>& fetched) {
    if (layout_.streams_weights()) gathered_.insert(fetched.begin(), fetched.end());
    if (visit.forward && visit.backward) reducing_.clear();
    if (layout_.shards_gradients()) unreduced_.insert(visit.writes.begin(), visit.writes.end());
  }

  void conclude(const Visit& visit) {
    for (const size_t buffer : visit.releases) gathered_.erase(buffer);
    if (!visit.backward || !layout_.shards_gradients()) return;
    leaving_ = std::exchange(reducing_, {visit.reduces.begin(), visit.reduces.end()});
    for (const size_t buffer : visit.reduces) unreduced_.erase(buffer);
  }

  void note_peak(double activations, bool accumulates) {
    double buffers =
        numerics_.element * total(gathered_) + kFp32 * (total(unreduced_) + total(reducing_));
    // An offloaded sum is made on the device, from the sum so far, and leaves a visit later.
    if (layout_.offloads_optimizer()) {
      buffers += kFp32 * ((accumulates ? 2 : 1) * total(reducing_) + total(leaving_)) / shards_;
    }
    if (activations + buffers <= memory_.activations + memory_.buffers) return;
    memory_.activations = activations;
    memory_.buffers = buffers;
  }

  [[nodiscard]] double total(const std::set<size_t>& buffers) const {
    double elements = 0;
    for (const size_t buffer : buffers) elements += sizes_[buffer];
    return elements;
  }

  const Model& model_;
  const Layout& layout_;
  const Allocation& allocation_;
  BufferPlan estimate_;
  Numerics numerics_ = numerics_of(layout_, allocation_);
  double shards_ = layout_.shards(allocation_.ranks);
  std::vector<double> sizes_;  // of the buffers, in elements
  std::set<size_t> gathered_, unreduced_, reducing_, leaving_;
  Memory memory_;
};

}  // namespace

std::string Memory::describe() const {
  return fmt::format(
      "{} a rank (weights {}, gradients {}, optimiser {}, activations {}, buffers {}, runtime "
      "{}){}",
      log::bytes(device()), log::bytes(weights), log::bytes(gradients), log::bytes(optimizer),
      log::bytes(activations), log::bytes(buffers), log::bytes(runtime),
      host > 0 ? " and " + log::bytes(host) + " on the host" : "");
}

double fixed_runtime(const Allocation& allocation) {
  return allocation.gpus ? kCudaContextBytes + kNcclBytes + kGpuWorkspaceBytes : kCpuProcessBytes;
}

Numerics numerics_of(const Layout& layout, const Allocation& allocation) {
  return {allocation.gpus, allocation.ampere,
          static_cast<double>(c10::elementSize(layout.precision)), allocation.hopper, layout.fp8};
}

Memory training_memory(const Model& model, const Layout& layout, const Allocation& allocation,
                       const Batching& batching) {
  DryRun run(model, layout, allocation);
  run.count_state(/*training=*/true);
  run.walk(/*backward=*/false, batching.largest_held_out, /*twice=*/true);
  run.walk(/*backward=*/true, batching.largest, batching.ever_accumulates);
  return run.result();
}

Memory inference_memory(const Model& model, const Layout& layout, const Allocation& allocation,
                        const BatchShape& shape) {
  const Layout whole{.precision = layout.precision,
                     .offload = layout.offloads_weights() ? Offload::kAll : Offload::kNone};
  DryRun run(model, whole, allocation);
  run.count_state(/*training=*/false);
  run.walk(/*backward=*/false, shape, /*twice=*/false);
  return run.result();
}

}  // namespace riata
