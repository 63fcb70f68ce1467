#include "train/layout_choice.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "cluster/host_memory.h"
#include "model/layers.h"
#include "ops/device.h"
#include "ops/fp8.h"

namespace riata {
namespace {

// A plan may be this much above what a run really takes.
constexpr double kPlansMargin = 1.1;
// What to ask of the next layout, as a share of one that ran out.
constexpr double kSmallerNextTime = 0.85;

// A peak may differ from the plan by this much anyway: libraries' code, and MPI's buffers.
constexpr double kSlackBytes = 0x1p27;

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
std::optional<Plan> any_that_fits(const Planner& planner, const LayoutWishes& wishes) {
  for (const Offload offload : {Offload::kNone, Offload::kOptimizer, Offload::kAll}) {
    const Plan plan = planner.best(wishes.only_with(offload));
    if (plan.fits()) return plan;
  }
  return std::nullopt;
}

std::string suggest(const std::optional<Plan>& plan) {
  if (!plan) return "use more ranks, a lower --max-length, or LoRA (--lora-r 8)";
  return fmt::format("try {}, which needs {}", plan->layout.flags(),
                     log::bytes(plan->memory.device()));
}

void announce_fp8(const Model& model) {
  int64_t all = 0;
  int64_t rounded = 0;
  for (const Unit& unit : model.units) {
    if (unit.block == nullptr) continue;
    for (const Projection* projection : unit.block->projections()) {
      const LayerSizes sizes = sizes_of(projection->layer);
      ++all;
      if (suits_fp8(sizes.inputs, sizes.outputs)) ++rounded;
    }
  }
  if (rounded == 0) {
    throw InputError(
        "--precision fp8 needs layers whose sizes divide by {}, and this model has none; use bf16",
        kFp8Depth);
  }
  if (rounded == all) return;
  log::warning("{} of the blocks' {} products stay in bf16, since their sizes don't divide by {}",
               all - rounded, all, kFp8Depth);
}

}  // namespace

Allocation present_ranks(const World& world, at::Device device) {
  const int64_t generation = world.min(gpu_generation(device));
  return {.gpus = device.is_cuda(),
          .ampere = generation >= kAmpere,
          .hopper = generation >= kHopper,
          .ranks = world.size(),
          .ranks_per_node = static_cast<int>(world.max(world.local_size()))};
}

Allocation present_allocation(const Options& options, const World& world, at::Device device,
                              at::ScalarType precision) {
  Allocation allocation = present_ranks(world, device);
  if (options.text("shard_within") == "node" &&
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
    allocation.device_memory = least(free_gpu_memory()) + kCudaContextBytes + kNcclBytes;
    allocation.flops = least(peak_flops(device, precision));
    allocation.memory_rate = least(card->memory_rate());
    allocation.node_link = least(card->link_rate());
  }
  if (options.given("memory_limit"))
    allocation.device_memory = least(options.integer("memory_limit"));
  return allocation;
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
      suggest(any_that_fits(planner, open)));
  if (options.given("memory_limit") || plan.fullness > kPlansMargin) {
    throw InputError("the run doesn't fit: {}", shortfall);
  }
  log::warning("the run may not fit: {}", shortfall);
  return plan;
}

void announce_plan(const Plan& plan, const Allocation& allocation, const Model& model,
                   const RunState& state) {
  const Layout& layout = plan.layout;
  if (layout.fp8) announce_fp8(model);
  log::info(
      "training {} parameters for {} steps of {} examples: {} {} rank(s), ZeRO stage {}, {}, "
      "{} of state a rank",
      log::count(model.trained_parameters()), log::count(state.total_steps), state.batch_size,
      allocation.ranks, allocation.gpus ? "GPU" : "CPU", layout.zero, layout.precision_name(),
      log::bytes(plan.memory.state()));
  log::info("layout: {}", layout.flags());
  log::info("memory: {}, of {}", plan.memory.describe(), log::bytes(allocation.device_memory));
}

void compare_peak_with_plan(const Plan& plan, int64_t most_tokens, const World& world) {
  const bool on_gpu = plan.layout.device.is_cuda();
  const double peak = static_cast<double>(world.max(peak_reserved_memory(plan.layout.device))) +
                      (on_gpu ? kCudaContextBytes + kNcclBytes : 0);
  const double planned = plan.memory.device();
  // The plan is for the fullest micro-batch that could come, which may not have come yet.
  const bool was_full =
      kPlansMargin * static_cast<double>(world.max(most_tokens)) >= plan.most_tokens;
  // On a CPU, a save's copy is in the same memory.
  const bool is_over = peak > planned + kSlackBytes + (on_gpu ? 0 : plan.memory.checkpoint);
  const bool is_under = was_full && planned > kPlansMargin * peak + kSlackBytes;
  const std::string both = fmt::format("the peak so far is {} a rank, and the plan was {}",
                                       log::bytes(peak), log::bytes(planned));
  if (is_over) {
    log::warning("{}; if memory runs out, give a lower --memory-limit", both);
  } else if (is_under) {
    log::warning("{}; a larger --micro-batch-tokens or less --recompute may fit", both);
  } else {
    log::info("{}", both);
  }
}

std::string advice_after_running_out(const Planner& planner, const Plan& plan) {
  const Planner tighter = planner.with_memory(kSmallerNextTime * plan.memory.device());
  return fmt::format("The plan for {} was {}. Next, {}", plan.layout.flags(),
                     plan.memory.describe(),
                     suggest(any_that_fits(tighter, {plan.layout.precision, plan.layout.fp8})));
}

}  // namespace riata
