#include "train/layout_choice.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "cluster/host_memory.h"
#include "ops/device.h"

namespace riata {
namespace {

// A plan may be this much above what a run really takes.
constexpr double kPlansMargin = 1.1;
// What to ask of the next layout, as a share of one that ran out.
constexpr double kSmallerNextTime = 0.85;

// What suited a GPU says nothing of what suits a CPU, or the other way round.
bool ran_on_the_same_kind(const RunState& saved, const Allocation& allocation) {
  return (saved.device == "cuda") == allocation.gpus;
}

at::ScalarType saved_precision(const RunState& saved, const Allocation& allocation,
                               at::ScalarType otherwise) {
  if (saved.precision == "fp32") return at::kFloat;
  if (saved.precision == "fp16") return at::kHalf;
  return !allocation.gpus || allocation.ampere ? at::kBFloat16 : otherwise;
}

// The fastest layout that fits, with nothing fixed but the precision, and the least offload.
std::optional<Plan> any_that_fits(const Planner& planner, at::ScalarType precision) {
  for (const Offload offload : {Offload::kNone, Offload::kOptimizer, Offload::kAll}) {
    const Plan plan = planner.best({.precision = precision, .offload = offload});
    if (plan.fits()) return plan;
  }
  return std::nullopt;
}

std::string suggest(const std::optional<Plan>& plan) {
  if (!plan) return "use more ranks, a lower --max-length, or LoRA (--lora-r 8)";
  return fmt::format("try {}, which needs {}", plan->layout.flags(),
                     log::bytes(plan->memory.device()));
}

}  // namespace

Allocation present_allocation(const Options& options, const World& world, at::Device device) {
  const int64_t host = job_memory() / world.local_size();
  const int64_t found =
      device.is_cuda() ? free_gpu_memory() + static_cast<int64_t>(kCudaContextBytes) : host;
  const int64_t limit = options.if_given<int64_t>("memory_limit").value_or(found);
  const auto ranks_per_node = static_cast<int>(world.max(world.local_size()));
  if (options.text("shard_within") == "node" && world.any(world.local_size() != ranks_per_node)) {
    throw InputError(
        "--shard-within node needs as many ranks on every node; give sbatch --ntasks-per-node");
  }
  return {.gpus = device.is_cuda(),
          .ampere = !world.any(!is_ampere_or_later(device)),
          .ranks = world.size(),
          .ranks_per_node = ranks_per_node,
          .device_memory = static_cast<double>(std::max<int64_t>(world.min(limit), 1)),
          .host_memory = static_cast<double>(std::max<int64_t>(world.min(host), 1))};
}

Plan choose_plan(const Planner& planner, const LayoutWishes& wishes, const Options& options,
                 const std::optional<RunState>& saved) {
  const Allocation& allocation = planner.allocation();
  LayoutWishes open = wishes;
  if (saved && ran_on_the_same_kind(*saved, allocation)) {
    if (options.text("precision") == "auto") {
      open.precision = saved_precision(*saved, allocation, wishes.precision);
    }
    // These decide the order of sums, so keeping them keeps the run the same to the last bit.
    LayoutWishes as_before = open;
    as_before.zero = wishes.zero.value_or(saved->zero);
    as_before.micro_batch_tokens = wishes.micro_batch_tokens.value_or(saved->micro_batch_tokens);
    if (const Plan plan = planner.best(as_before); plan.fits()) return plan;
  }
  const Plan plan = planner.best(open);
  if (plan.fits()) return plan;

  const std::string shortfall = fmt::format(
      "the smallest layout that the options allow ({}) needs {}, but {} {}{}; {}",
      plan.layout.flags(), plan.memory.describe(),
      options.given("memory_limit") ? "--memory-limit is" : "a rank has",
      log::bytes(allocation.device_memory),
      allocation.gpus ? " and " + log::bytes(allocation.host_memory) + " on the host" : "",
      suggest(any_that_fits(planner, open.precision)));
  if (options.given("memory_limit") || plan.fullness > kPlansMargin) {
    throw InputError("the run doesn't fit: {}", shortfall);
  }
  log::warning("the run may not fit: {}", shortfall);
  return plan;
}

std::string advice_after_running_out(const Planner& planner, const Plan& plan) {
  const Planner tighter = planner.with_memory(kSmallerNextTime * plan.memory.device());
  return fmt::format("The plan for {} was {}. Next, {}", plan.layout.flags(),
                     plan.memory.describe(),
                     suggest(any_that_fits(tighter, plan.layout.precision)));
}

}  // namespace riata
