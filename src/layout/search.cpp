#include "layout/search.h"

#include <algorithm>
#include <functional>

#include "layout/meshes.h"
#include "model/layers.h"

namespace riata {
namespace {

// Larger micro-batches than these are no faster.
constexpr int64_t kMostTokensOnGpu = 32768;
constexpr int64_t kMostTokensOnCpu = 2048;
// A tile, or a rank's part of an example, of this many tokens still runs at nearly full speed.
constexpr int64_t kTileOnGpu = 8192;
constexpr int64_t kTileOnCpu = 1024;

// On a GPU, fetching this far ahead rides out a slow link's pauses and a short unit between two
// long transfers.
constexpr int kDeepestPrefetch = 3;

// A GPU's allocator may waste more than the estimate allows for. So a layout that leaves less than
// a tenth of a GPU free has to be a tenth faster to be chosen.
constexpr double kSafeFullnessOfGpu = 0.9;
constexpr double kWorthTheRisk = 1.1;
// Likewise one whose all-to-alls leave the node, where other jobs share the network.
constexpr double kWorthTheNetwork = 1.1;
// Likewise a pipeline or a split context, whose ranks wait for one another at every turn. In a
// short step, the estimate is too rough for that.
constexpr double kWorthTheLockstep = 1.1;
constexpr double kLeastSecondsSaved = 0.05;

bool is_plain(const Layout& layout) { return layout.stages == 1 && layout.context_parallel == 1; }

}  // namespace

LayoutSearch LayoutSearch::with_memory(double device_memory) const {
  LayoutSearch other = *this;
  other.allocation_.device_memory = device_memory;
  return other;
}

double LayoutSearch::safe_fullness() const { return allocation_.gpus ? kSafeFullnessOfGpu : 1; }

bool LayoutSearch::is_better(const Estimate& a, const Estimate& b) const {
  if (!a.fits() || !b.fits()) return a.fullness < b.fullness;
  const auto cost = [&](const Estimate& estimate) {
    const Layout& layout = estimate.layout;
    const int exchanging = std::max(layout.expert_parallel, layout.context_parallel);
    const double seconds = estimate.time.total;
    return (is_plain(layout) ? seconds : seconds * kWorthTheLockstep + kLeastSecondsSaved) *
           (allocation_.ranks_per_node % exchanging != 0 ? kWorthTheNetwork : 1) *
           (estimate.fullness > safe_fullness() ? kWorthTheRisk : 1);
  };
  return cost(a) < (1 - 1e-9) * cost(b);
}

Estimate LayoutSearch::with_least_recompute(Layout layout, double most_fullness) const {
  const auto with = [&](int64_t blocks) {
    layout.recompute = blocks;
    return estimate(layout);
  };
  Estimate none = with(0);
  if (none.fullness <= most_fullness) return none;
  Estimate enough = with(model_->blocks());
  // Each chunk recomputes its share, so finer steps would change nothing.
  const int64_t chunks = int64_t{layout.stages} * layout.chunks_per_stage;
  for (int64_t too_few = 0;
       enough.fullness <= most_fullness && too_few + chunks < enough.layout.recompute;) {
    const Estimate between = with((too_few + enough.layout.recompute) / 2);
    if (between.fullness <= most_fullness) {
      enough = between;
    } else {
      too_few = between.layout.recompute;
    }
  }
  return enough;
}

Estimate LayoutSearch::with_best_recompute(const Layout& layout,
                                           const LayoutRequest& request) const {
  if (request.recompute) return estimate(layout);
  Estimate safe = with_least_recompute(layout, safe_fullness());
  if (safe_fullness() == 1 || safe.layout.recompute == 0 || !safe.fits()) return safe;
  const Estimate tight = with_least_recompute(layout, 1);
  return is_better(tight, safe) ? tight : safe;
}

// For examples that are longer than a tile, each way to save memory joins those before it.
Estimate LayoutSearch::with_best_savings(Layout layout, const LayoutRequest& request) const {
  Estimate best = with_best_recompute(layout, request);
  const int64_t tile = allocation_.gpus ? kTileOnGpu : kTileOnCpu;
  if (workload_.longest <= tile) return best;
  const auto consider = [&](const Layout& other) {
    const Estimate next = with_best_recompute(other, request);
    if (is_better(next, best)) best = next;
  };
  if (!request.mlp_tile_tokens && best.fullness > safe_fullness()) {
    layout.mlp_tile_tokens = tile;
    consider(layout);
  }
  if (!request.offloads_inputs && allocation_.gpus && best.fullness > safe_fullness()) {
    layout.offloads_inputs = true;
    consider(layout);
  }
  if (!request.keeps_attention && best.fits() && best.layout.recompute > 0) {
    layout = best.layout;
    layout.keeps_attention = true;
    consider(layout);
  }
  return best;
}

// Largest first. None below a rank's part of the longest example saves anything. A pipeline needs
// many micro-batches, so it tries only the smallest few.
std::vector<int64_t> LayoutSearch::micro_batch_sizes(const Layout& layout,
                                                     const LayoutRequest& request) const {
  if (request.micro_batch_tokens) return {*request.micro_batch_tokens};
  const int64_t least = std::max<int64_t>(divide_up(workload_.longest, layout.context_parallel), 1);
  std::vector<int64_t> sizes{allocation_.gpus ? kMostTokensOnGpu : kMostTokensOnCpu};
  if (layout.stages > 1) sizes[0] = std::min(sizes[0], std::max(2 * least, sizes[0] / 8));
  while (sizes.back() > least) sizes.push_back(std::max(sizes.back() / 2, least));
  return sizes;
}

Estimate LayoutSearch::tuned(Layout layout, const LayoutRequest& request) const {
  std::optional<Estimate> best;
  for (const int64_t tokens : micro_batch_sizes(layout, request)) {
    layout.micro_batch_tokens = tokens;
    const Estimate next = with_best_savings(layout, request);
    if (!best || is_better(next, *best)) best = next;
  }
  return best.value();
}

// Only from memory that is spare anyway, so it costs no recomputation and no smaller micro-batch.
Estimate LayoutSearch::with_deepest_prefetch(Estimate chosen, const LayoutRequest& request) const {
  if (!allocation_.gpus || request.prefetch || !chosen.layout.streams_weights()) return chosen;
  for (Layout deeper = chosen.layout; ++deeper.prefetch <= kDeepestPrefetch;) {
    const Estimate next = estimate(deeper);
    if (next.fullness <= safe_fullness()) chosen = next;
  }
  return chosen;
}

std::vector<Layout> LayoutSearch::meshes(const LayoutRequest& request, bool plain) const {
  const int64_t most_context = workload_.longest / (allocation_.gpus ? kTileOnGpu : kTileOnCpu);
  std::vector<Layout> all =
      list_meshes(request.least_layout(), request, *model_, allocation_, most_context);
  std::erase_if(all, [&](const Layout& layout) {
    return plain != (layout.stages == request.stages.value_or(1) &&
                     layout.context_parallel == request.context_parallel.value_or(1));
  });
  return all;
}

std::vector<Estimate> LayoutSearch::by_stage(const LayoutRequest& request) const {
  // One rank has nothing to shard, but a later stage lets go of what is offloaded.
  const bool stages_differ =
      allocation_.ranks > request.stages.value_or(1) || request.offload != Offload::kNone;
  std::vector<Estimate> estimates;
  for (int zero = request.zero.value_or(0); zero <= request.zero.value_or(stages_differ ? 3 : 0);
       ++zero) {
    std::optional<Estimate> best;
    for (Layout layout : meshes(request, /*plain=*/true)) {
      layout.zero = zero;
      const Estimate next = tuned(layout, request);
      if (!best || is_better(next, *best)) best = next;
    }
    if (!best)
      throw InputError("{}", objection_to(request.least_layout(), *model_, allocation_.ranks));
    estimates.push_back(with_deepest_prefetch(*best, request));
  }
  return estimates;
}

// A pipeline's many micro-batches suit only the stages that sum gradients once a step.
std::vector<Estimate> LayoutSearch::by_mesh(const LayoutRequest& request) const {
  std::map<std::pair<int, int>, Estimate> by_sizes;
  for (Layout layout : meshes(request, /*plain=*/false)) {
    const bool is_alone = layout.stages == allocation_.ranks;
    for (const int zero : layout.stages > 1 ? std::vector{is_alone ? 0 : 1} : std::vector{1, 3}) {
      layout.zero = zero;
      const Estimate next = tuned(layout, request);
      Estimate& known =
          by_sizes.try_emplace({layout.stages, layout.context_parallel}, next).first->second;
      if (is_better(next, known)) known = next;
    }
  }
  std::vector<Estimate> estimates;
  estimates.reserve(by_sizes.size());
  for (const auto& [sizes, chosen] : by_sizes)
    estimates.push_back(with_deepest_prefetch(chosen, request));
  std::ranges::stable_sort(estimates, std::bind_front(&LayoutSearch::is_better, this));
  return estimates;
}

Estimate LayoutSearch::best(const LayoutRequest& request) const {
  Estimate plain =
      std::ranges::min(by_stage(request), std::bind_front(&LayoutSearch::is_better, this));
  const StepTime& time = plain.time;
  const bool has_idle_ranks = std::ssize(workload_.steps.front()) < allocation_.ranks;
  const bool loses_time = has_idle_ranks || plain.layout.recompute > 0 ||
                          time.total > kWorthTheLockstep * (time.compute + time.update);
  if (plain.fits() && (!loses_time || time.total < kLeastSecondsSaved)) return plain;
  const std::vector<Estimate> others = by_mesh(request);
  return !others.empty() && is_better(others.front(), plain) ? others.front() : plain;
}

}  // namespace riata
