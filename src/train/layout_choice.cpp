#include "train/layout_choice.h"

#include "base/error.h"
#include "base/log.h"
#include "model/layers.h"
#include "ops/device.h"
#include "ops/fp8.h"

namespace riata {
namespace {

// An estimate may be this much above what a run really takes.
constexpr double kEstimatesMargin = 1.1;
// What to ask of the next layout, as a share of one that ran out.
constexpr double kSmallerNextTime = 0.85;

// A peak may differ from the estimate by this much anyway: libraries' code, and MPI's buffers.
constexpr double kSlackBytes = 0x1p27;

// What suited a GPU says nothing of what suits a CPU, or the other way round.
bool ran_on_the_same_kind(const RunState& saved, const Allocation& allocation) {
  return (saved.device == "cuda") == allocation.gpus;
}

at::ScalarType saved_precision(const RunState& saved, const Allocation& allocation,
                               at::ScalarType otherwise) {
  if (saved.precision == "fp32") return at::kFloat;
  if (saved.precision == "fp16") return at::kHalf;
  return !allocation.gpus || allocation.generation >= kAmpere ? at::kBFloat16 : otherwise;
}

// The fastest layout that fits, with nothing fixed but the precision, and the least offload.
std::optional<Estimate> any_that_fits(const LayoutSearch& search, const LayoutRequest& request) {
  for (const Offload offload : {Offload::kNone, Offload::kOptimizer, Offload::kAll}) {
    Estimate estimate = search.best(request.only_with(offload));
    if (estimate.fits()) return estimate;
  }
  return std::nullopt;
}

std::string suggest(const std::optional<Estimate>& estimate) {
  if (!estimate) return "use more ranks, a lower --max-length, or LoRA (--lora-r 8)";
  return fmt::format("try {}, which needs {}", estimate->layout.flags(),
                     log::bytes(estimate->memory.device()));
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
  if (model.routers > 0) log::warning("the experts stay in bf16; FP8 is only for dense layers");
  if (rounded == all) return;
  log::warning("{} of the blocks' {} matmuls stay in bf16, since their sizes don't divide by {}",
               all - rounded, all, kFp8Depth);
}

}  // namespace

Estimate choose_layout(const LayoutSearch& search, const LayoutRequest& request,
                       const TrainOptions& options, const std::optional<RunState>& saved) {
  const Allocation& allocation = search.allocation();
  LayoutRequest open = request;
  if (saved && ran_on_the_same_kind(*saved, allocation)) {
    if (options.layout.precision == "auto") {
      open.precision = saved_precision(*saved, allocation, request.precision);
    }
    // These decide the order of sums, so keeping them keeps the run the same to the last bit.
    LayoutRequest as_before = open;
    as_before.zero = request.zero.value_or(saved->zero);
    as_before.micro_batch_tokens = request.micro_batch_tokens.value_or(saved->micro_batch_tokens);
    // On other ranks, or with part of the mesh given anew, the old one says little.
    const bool keeps_mesh =
        saved->ranks == allocation.ranks &&
        request.expert_parallel.value_or(saved->expert_parallel) == saved->expert_parallel &&
        request.context_parallel.value_or(saved->context_parallel) == saved->context_parallel &&
        request.stages.value_or(saved->pipeline_stages) == saved->pipeline_stages;
    if (keeps_mesh) {
      as_before.expert_parallel = saved->expert_parallel;
      as_before.context_parallel = saved->context_parallel;
      as_before.stages = saved->pipeline_stages;
    }
    if ((keeps_mesh || saved->pipeline_stages * saved->context_parallel == 1) &&
        search.allows(as_before)) {
      if (Estimate estimate = search.best(as_before); estimate.fits()) return estimate;
    }
  }
  const Estimate estimate = search.best(open);
  if (estimate.fits()) return estimate;

  const std::string shortfall = fmt::format(
      "the smallest layout that the options allow ({}) needs {}, but {} {}{}; {}",
      estimate.layout.flags(), estimate.memory.describe(),
      options.layout.memory_limit ? "--memory-limit is" : "a rank has",
      log::bytes(allocation.device_memory),
      allocation.gpus ? " and " + log::bytes(allocation.host_memory) + " on the host" : "",
      suggest(any_that_fits(search, open)));
  if (options.layout.memory_limit || estimate.fullness > kEstimatesMargin) {
    throw InputError("the run doesn't fit: {}", shortfall);
  }
  log::warning("the run may not fit: {}", shortfall);
  return estimate;
}

void announce_layout(const Estimate& estimate, const Allocation& allocation, const Model& model,
                     const RunState& state) {
  const Layout& layout = estimate.layout;
  if (layout.fp8) announce_fp8(model);
  log::info(
      "training {} parameters for {} steps of {} examples: {} {} rank(s), ZeRO stage {}, {}, "
      "{} of state a rank",
      log::count(model.trained_parameters()), log::count(state.total_steps), state.batch_size,
      allocation.ranks, allocation.gpus ? "GPU" : "CPU", layout.zero, layout.precision_name(),
      log::bytes(estimate.memory.state()));
  log::info("layout: {}", layout.flags());
  for (size_t chunk = 0; chunk < layout.cuts.size(); ++chunk) {
    log::info("pipeline stage {} takes over at {}", (chunk + 1) % layout.stages,
              model.units[layout.cuts[chunk]].name);
  }
  log::info("memory: {}, of {}", estimate.memory.describe(), log::bytes(allocation.device_memory));
}

void compare_peak_with_estimate(const Estimate& estimate, int64_t most_tokens, const World& world) {
  const bool on_gpu = estimate.layout.device.is_cuda();
  const double peak =
      static_cast<double>(world.max(peak_memory(estimate.layout.device, /*with_gaps=*/true))) +
      (on_gpu ? kCudaContextBytes + kNcclBytes : 0);
  const double estimated = estimate.memory.device();
  // The estimate is for the fullest micro-batch that could come, which may not have come yet.
  const bool was_full =
      kEstimatesMargin * static_cast<double>(world.max(most_tokens)) >= estimate.most_tokens;
  // On a CPU, a save's copy is in the same memory.
  const bool is_over = peak > estimated + kSlackBytes + (on_gpu ? 0 : estimate.memory.checkpoint);
  const bool is_under = was_full && estimated > kEstimatesMargin * peak + kSlackBytes;
  const std::string both = fmt::format("the peak so far is {} a rank, and the plan was {}",
                                       log::bytes(peak), log::bytes(estimated));
  if (is_over) {
    log::warning("{}; if memory runs out, give a lower --memory-limit", both);
  } else if (is_under) {
    log::warning("{}; a larger --micro-batch-tokens or less --recompute may fit", both);
  } else {
    log::info("{}", both);
  }
}

std::string advice_after_running_out(const LayoutSearch& search, const Estimate& estimate) {
  const LayoutSearch tighter = search.with_memory(kSmallerNextTime * estimate.memory.device());
  return fmt::format(
      "The plan for {} was {}. Next, {}", estimate.layout.flags(), estimate.memory.describe(),
      suggest(any_that_fits(tighter, {estimate.layout.precision, estimate.layout.fp8})));
}

}  // namespace riata
