#include "layout/search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include "model/layers.h"

namespace riata {
namespace {

// Larger micro-batches than these are no faster.
constexpr int64_t kMostTokensOnGpu = 32768;
constexpr int64_t kMostTokensOnCpu = 2048;

// On a GPU, fetching this far ahead rides out a slow link's pauses and a short unit between two
// long transfers.
constexpr int kDeepestPrefetch = 3;

// A GPU's allocator may waste more than the estimate allows for. So a layout that leaves less than
// a tenth of a GPU free has to be a tenth faster to be chosen.
constexpr double kSafeFullnessOfGpu = 0.9;
constexpr double kWorthTheRisk = 1.1;
// Likewise one whose all-to-alls leave the node, where other jobs share the network.
constexpr double kWorthTheNetwork = 1.1;

}  // namespace

LayoutSearch LayoutSearch::with_memory(double device_memory) const {
  LayoutSearch other = *this;
  other.allocation_.device_memory = device_memory;
  return other;
}

Batching LayoutSearch::batching_for(int64_t micro_batch_tokens) const {
  return batch_workload(workload_, allocation_.ranks, micro_batch_tokens,
                        attention_length(*model_));
}

Estimate LayoutSearch::estimate(const Layout& layout) const {
  return estimate(layout, batching_for(layout.micro_batch_tokens));
}

const Profile& LayoutSearch::profile(const Placement& placement, Purpose purpose,
                                     const BatchShape& shape) const {
  const std::tuple key(placement.layout.precision, placement.layout.fp8, placement.mesh.experts,
                       purpose, shape);
  return profiles_.try_emplace(key, placement, allocation_.generation, purpose, shape)
      .first->second;
}

Estimate LayoutSearch::estimate(const Layout& layout, const Batching& batching) const {
  const Placement place{*model_, buffers_, layout, layout.mesh(allocation_.ranks)};
  // Every micro-batch between the first and the last is like the second.
  const Program step = build_program(
      place, Purpose::kStep, batching.ever_accumulates || batching.micro_batches > 1 ? 3 : 1);
  Memory memory =
      count_memory(step, place, profile(place, Purpose::kStep, batching.largest), allocation_);
  if (const BatchShape& held_out = batching.largest_held_out; held_out.rows() > 0) {
    const Memory evaluation =
        count_memory(build_program(place, Purpose::kInference, 2), place,
                     profile(place, Purpose::kInference, held_out), allocation_);
    if (evaluation.device() > memory.device()) memory = evaluation;
  }
  const StepTime time =
      count_time(step, place, profile(place, Purpose::kStep, batching.typical), allocation_,
                 batching.micro_batches, std::max(batching.typical.rows(), 1.0));
  const bool fills_host = allocation_.gpus && layout.offloads_optimizer();
  return {layout, memory, time,
          std::max(memory.device() / allocation_.device_memory,
                   fills_host ? memory.host / allocation_.host_memory : 0),
          batching.largest.rows()};
}

std::string LayoutSearch::listing(const Layout& layout) const {
  const Placement place{*model_, buffers_, layout, layout.mesh(allocation_.ranks)};
  const auto micro_batches =
      static_cast<int>(std::ceil(batching_for(layout.micro_batch_tokens).micro_batches));
  std::string text = "the program of a step with " + layout.flags() + ":";
  for (const Instruction& next : build_program(place, Purpose::kStep, micro_batches))
    text += "\n" + describe(next, place);
  return text;
}

double LayoutSearch::safe_fullness() const { return allocation_.gpus ? kSafeFullnessOfGpu : 1; }

bool LayoutSearch::is_better(const Estimate& a, const Estimate& b) const {
  if (!a.fits() || !b.fits()) return a.fullness < b.fullness;
  const auto cost = [&](const Estimate& estimate) {
    const bool leaves_node = allocation_.ranks_per_node % estimate.layout.expert_parallel != 0;
    return estimate.time.total * (leaves_node ? kWorthTheNetwork : 1) *
           (estimate.fullness > safe_fullness() ? kWorthTheRisk : 1);
  };
  return cost(a) < (1 - 1e-9) * cost(b);
}

Estimate LayoutSearch::with_least_recompute(Layout layout, const Batching& batching,
                                            double most_fullness) const {
  const auto with = [&](int64_t blocks) {
    layout.recompute = blocks;
    return estimate(layout, batching);
  };
  const Estimate none = with(0);
  if (none.fullness <= most_fullness) return none;
  Estimate enough = with(model_->blocks());
  for (int64_t too_few = 0;
       enough.fullness <= most_fullness && too_few + 1 < enough.layout.recompute;) {
    const Estimate between = with((too_few + enough.layout.recompute) / 2);
    if (between.fullness <= most_fullness) {
      enough = between;
    } else {
      too_few = between.layout.recompute;
    }
  }
  return enough;
}

Estimate LayoutSearch::with_best_recompute(const Layout& layout, const Batching& batching,
                                           const LayoutRequest& request) const {
  if (request.recompute) return estimate(layout, batching);
  const Estimate safe = with_least_recompute(layout, batching, safe_fullness());
  if (safe_fullness() == 1 || safe.layout.recompute == 0) return safe;
  const Estimate tight = with_least_recompute(layout, batching, 1);
  return is_better(tight, safe) ? tight : safe;
}

// Only from memory that is spare anyway, so it costs no recomputation and no smaller micro-batch.
Estimate LayoutSearch::with_deepest_prefetch(Estimate chosen) const {
  if (!chosen.layout.streams_weights()) return chosen;
  const Batching batching = batching_for(chosen.layout.micro_batch_tokens);
  for (Layout deeper = chosen.layout; ++deeper.prefetch <= kDeepestPrefetch;) {
    const Estimate next = estimate(deeper, batching);
    if (next.fullness <= safe_fullness()) chosen = next;
  }
  return chosen;
}

// Largest first. None below the longest example saves anything.
std::vector<int64_t> LayoutSearch::micro_batch_sizes(const LayoutRequest& request) const {
  if (request.micro_batch_tokens) return {*request.micro_batch_tokens};
  std::vector<int64_t> sizes{allocation_.gpus ? kMostTokensOnGpu : kMostTokensOnCpu};
  while (sizes.back() > std::max<int64_t>(workload_.longest, 1)) {
    sizes.push_back(std::max(sizes.back() / 2, workload_.longest));
  }
  return sizes;
}

// None, the most inside a node, and the most of all.
std::set<int> LayoutSearch::expert_parallel_sizes(const LayoutRequest& request) const {
  int within_node = 1;
  int most = 1;
  for (int size = 2; size <= std::min<int64_t>(allocation_.ranks, model_->experts); ++size) {
    if (!objection_to_experts(size, *model_, allocation_.ranks, request.shard_within).empty())
      continue;
    if (size == request.expert_parallel) return {size};
    most = size;
    if (allocation_.ranks_per_node % size == 0) within_node = size;
  }
  if (request.expert_parallel == 1) return {1};
  return {1, within_node, most};
}

std::vector<Estimate> LayoutSearch::by_stage(const LayoutRequest& request) const {
  const int first = request.zero.value_or(0);
  // One rank has nothing to shard, but a later stage lets go of what is offloaded.
  const bool stages_differ = allocation_.ranks > 1 || request.offload != Offload::kNone;
  const int last = request.zero.value_or(stages_differ ? 3 : 0);
  std::vector<Estimate> estimates;
  for (const int64_t tokens : micro_batch_sizes(request)) {
    const Batching batching = batching_for(tokens);
    for (const int expert_parallel : expert_parallel_sizes(request)) {
      for (int zero = first; zero <= last; ++zero) {
        const Estimate next = with_best_recompute({.precision = request.precision,
                                                   .fp8 = request.fp8,
                                                   .zero = zero,
                                                   .micro_batch_tokens = tokens,
                                                   .recompute = request.recompute.value_or(0),
                                                   .offload = request.offload,
                                                   .shard_within = request.shard_within,
                                                   .prefetch = request.prefetch.value_or(1),
                                                   .expert_parallel = expert_parallel},
                                                  batching, request);
        if (std::ssize(estimates) <= zero - first) estimates.push_back(next);
        if (is_better(next, estimates[zero - first])) estimates[zero - first] = next;
      }
    }
  }
  if (allocation_.gpus && !request.prefetch) {
    for (Estimate& chosen : estimates) chosen = with_deepest_prefetch(chosen);
  }
  return estimates;
}

Estimate LayoutSearch::best(const LayoutRequest& request) const {
  return std::ranges::min(by_stage(request), std::bind_front(&LayoutSearch::is_better, this));
}

}  // namespace riata
