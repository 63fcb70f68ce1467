#include "engine/planner.h"

#include <algorithm>
#include <functional>
#include <set>

namespace riata {
namespace {

// Larger micro-batches than these are no faster.
constexpr int64_t kMostTokensOnGpu = 32768;
constexpr int64_t kMostTokensOnCpu = 2048;

// On a GPU, fetching this far ahead rides out a slow link's pauses and a short unit between two
// long transfers.
constexpr int kDeepestPrefetch = 3;

// A GPU's allocator may waste more than the plan allows for. So a layout that leaves less than a
// tenth of a GPU free has to be a tenth faster to be chosen.
constexpr double kSafeFullnessOfGpu = 0.9;
constexpr double kWorthTheRisk = 1.1;

}  // namespace

Planner Planner::with_memory(double device_memory) const {
  Planner other = *this;
  other.allocation_.device_memory = device_memory;
  return other;
}

Cut Planner::cut_into(int64_t micro_batch_tokens) const {
  return cut_workload(workload_, allocation_.ranks, micro_batch_tokens, attention_length(*model_));
}

Plan Planner::plan(const Layout& layout) const {
  return plan(layout, cut_into(layout.micro_batch_tokens));
}

Plan Planner::plan(const Layout& layout, const Cut& cut) const {
  const Memory memory = training_memory(*model_, layout, allocation_, cut);
  const bool fills_host = allocation_.gpus && layout.offloads_optimizer();
  return {layout, memory, step_time(*model_, layout, allocation_, cut),
          std::max(memory.device() / allocation_.device_memory,
                   fills_host ? memory.host / allocation_.host_memory : 0),
          cut.largest.tokens.count + cut.largest.source.count};
}

double Planner::safe_fullness() const { return allocation_.gpus ? kSafeFullnessOfGpu : 1; }

bool Planner::is_better(const Plan& a, const Plan& b) const {
  if (!a.fits() || !b.fits()) return a.fullness < b.fullness;
  const auto cost = [&](const Plan& plan) {
    return plan.time.total * (plan.fullness > safe_fullness() ? kWorthTheRisk : 1);
  };
  return cost(a) < (1 - 1e-9) * cost(b);
}

Plan Planner::with_least_recompute(Layout layout, const Cut& cut, double most_fullness) const {
  const auto with = [&](int64_t blocks) {
    layout.recompute = blocks;
    return plan(layout, cut);
  };
  const Plan none = with(0);
  if (none.fullness <= most_fullness) return none;
  Plan enough = with(model_->blocks());
  for (int64_t too_few = 0;
       enough.fullness <= most_fullness && too_few + 1 < enough.layout.recompute;) {
    const Plan between = with((too_few + enough.layout.recompute) / 2);
    if (between.fullness <= most_fullness) {
      enough = between;
    } else {
      too_few = between.layout.recompute;
    }
  }
  return enough;
}

// Only from memory that is spare anyway, so it costs no recomputation and no smaller micro-batch.
Plan Planner::with_deepest_prefetch(Plan chosen) const {
  if (!chosen.layout.streams_weights()) return chosen;
  const Cut cut = cut_into(chosen.layout.micro_batch_tokens);
  for (Layout deeper = chosen.layout; ++deeper.prefetch <= kDeepestPrefetch;) {
    const Plan next = plan(deeper, cut);
    if (next.fullness <= safe_fullness()) chosen = next;
  }
  return chosen;
}

// Largest first. None below the longest example saves anything.
std::vector<int64_t> Planner::micro_batch_sizes(const LayoutWishes& wishes) const {
  if (wishes.micro_batch_tokens) return {*wishes.micro_batch_tokens};
  std::vector<int64_t> sizes{allocation_.gpus ? kMostTokensOnGpu : kMostTokensOnCpu};
  while (sizes.back() > std::max<int64_t>(workload_.longest, 1)) {
    sizes.push_back(std::max(sizes.back() / 2, workload_.longest));
  }
  return sizes;
}

std::vector<Plan> Planner::by_stage(const LayoutWishes& wishes) const {
  const int first = wishes.zero.value_or(0);
  // One rank has nothing to shard, but a later stage lets go of what is offloaded.
  const bool stages_differ = allocation_.ranks > 1 || wishes.offload != Offload::kNone;
  const int last = wishes.zero.value_or(stages_differ ? 3 : 0);
  std::vector<Plan> plans;
  for (const int64_t tokens : micro_batch_sizes(wishes)) {
    const Cut cut = cut_into(tokens);
    for (int zero = first; zero <= last; ++zero) {
      const Layout layout{.precision = wishes.precision,
                          .fp8 = wishes.fp8,
                          .zero = zero,
                          .micro_batch_tokens = tokens,
                          .recompute = wishes.recompute.value_or(0),
                          .offload = wishes.offload,
                          .shard_within = wishes.shard_within,
                          .prefetch = wishes.prefetch.value_or(1)};
      for (const double fullness : std::set{safe_fullness(), 1.0}) {
        const Plan next =
            wishes.recompute ? plan(layout, cut) : with_least_recompute(layout, cut, fullness);
        if (std::ssize(plans) <= zero - first) plans.push_back(next);
        if (is_better(next, plans[zero - first])) plans[zero - first] = next;
      }
    }
  }
  if (allocation_.gpus && !wishes.prefetch) {
    for (Plan& chosen : plans) chosen = with_deepest_prefetch(chosen);
  }
  return plans;
}

Plan Planner::best(const LayoutWishes& wishes) const {
  return std::ranges::min(by_stage(wishes), std::bind_front(&Planner::is_better, this));
}

}  // namespace riata
