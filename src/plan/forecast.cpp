#include "plan/forecast.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "base/numbers.h"
#include "pretrained/source_model.h"
#include "store/model_folder.h"
#include "train/layout_choice.h"
#include "train/schedule.h"

namespace riata {
namespace {

// A job's time limit allows for a slower run than estimated, and for the other steps.
constexpr double kTimeMargin = 1.5;
constexpr int64_t kMinutesForOtherSteps = 30;
constexpr int64_t kMinutesRoundedTo = 15;

// Offload leans on the host's speed, which is the roughest part of the estimate. So it has to be a
// tenth faster, beside the tenth that a roomier layout may already be let off.
constexpr double kWorthOffloading = 1.1 * 1.1;

constexpr int64_t kMeshesListed = 3;

// Only the weights tell for sure whether the head is tied, and only the tokenizer the vocabulary.
Model load_shapes(const ModelChoice& choice) {
  if (fs::exists(choice.tokenizer.folder / "tokenizer.json") &&
      (choice.from_scratch || has_weights(choice.folder))) {
    return std::move(SourceModel(choice).model());
  }
  const bool has_lora = choice.adapter || choice.lora.any();
  Model model =
      build_model(choice.config(), has_lora ? std::optional(Adapter(choice).lora()) : std::nullopt);
  if (choice.nf4) quantize_base(model);
  return model;
}

// Each ZeRO stage, the best other meshes, and then the best of what riata-train does only if it is
// asked to.
std::vector<Estimate> list_layouts(const LayoutSearch& search, const LayoutRequest& request,
                                   const PlanOptions& options) {
  std::vector<Estimate> layouts = search.by_stage(request);
  const std::vector<Estimate> meshes = search.by_mesh(request);
  layouts.insert(layouts.end(), meshes.begin(),
                 meshes.begin() + std::min(std::ssize(meshes), kMeshesListed));
  const Allocation& allocation = search.allocation();
  const int per_node = allocation.ranks_per_node;
  if (!options.given("shard_within") && request.zero != 0 && per_node > 1 &&
      per_node < allocation.ranks && allocation.ranks % per_node == 0) {
    LayoutRequest within_node = request;
    within_node.shard_within = per_node;
    if (search.allows(within_node)) {
      const Estimate estimate = search.best(within_node);
      if (estimate.layout.zero > 0) layouts.push_back(estimate);
    }
  }
  if (!options.given("offload") && allocation.gpus) {
    for (const Offload offload : {Offload::kOptimizer, Offload::kAll}) {
      LayoutRequest offloaded = request;
      offloaded.offload = offload;
      layouts.push_back(search.best(offloaded));
    }
  }
  return layouts;
}

std::optional<size_t> find_fastest(const LayoutSearch& search, const std::vector<Estimate>& layouts,
                                   const LayoutRequest& request) {
  const auto weighed = [&](Estimate estimate) {
    if (estimate.layout.offload != request.offload) estimate.time.total *= kWorthOffloading;
    return estimate;
  };
  const auto best = std::ranges::min_element(layouts, [&](const Estimate& a, const Estimate& b) {
    return search.is_better(weighed(a), weighed(b));
  });
  return best->fits() ? std::optional<size_t>(best - layouts.begin()) : std::nullopt;
}

// The stage, micro-batch and recompute are left to the run, which knows the real lengths. It
// doesn't know the site's links, so it is told the mesh.
std::string flags_beyond(const LayoutRequest& request, const Layout& layout) {
  std::vector<std::string> flags;
  if (layout.shard_within != request.shard_within) flags.emplace_back("--shard-within node");
  if (layout.offload != request.offload)
    flags.emplace_back(layout.offloads_weights() ? "--offload all" : "--offload optimizer");
  if (!request.stages && layout.stages > 1)
    flags.push_back(fmt::format("--pipeline-stages {}", layout.stages));
  if (!request.context_parallel && layout.context_parallel > 1)
    flags.push_back(fmt::format("--context-parallel {}", layout.context_parallel));
  return fmt::to_string(fmt::join(flags, " "));
}

Cost estimate_cost(const Estimate& estimate, int64_t steps, const Machines& machines,
                   const PlanOptions& options) {
  Cost cost{.seconds = estimate.time.total * static_cast<double>(steps)};
  const double with_margin = std::min(kTimeMargin * cost.seconds / 60, 1e15);
  cost.time_limit_minutes = round_up<int64_t>(
      std::llround(std::ceil(with_margin)) + kMinutesForOtherSteps, kMinutesRoundedTo);
  if (const auto hours = machines.node.max_hours) {
    const int64_t longest = std::max<int64_t>(std::llround(60 * *hours), 1);
    cost.jobs = std::max<int64_t>(divide_up<int64_t>(std::llround(with_margin), longest), 1);
    cost.time_limit_minutes = std::min(cost.time_limit_minutes, longest);
  }
  const double least = machines.site ? machines.site->minimum_charge_hours : 0;
  const double node_hours = machines.nodes * std::max(cost.seconds / 3600, least);
  if (const auto rate = machines.node.service_units) cost.service_units = node_hours * *rate;
  if (options.price) cost.money = node_hours * *options.price;
  return cost;
}

bool training_starts(const LayoutSearch& search, const LayoutRequest& request,
                     const PlanOptions& options) {
  try {
    choose_layout(search, request, options, std::nullopt);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void explain_shortfall(Forecast& forecast, const LayoutSearch& search, const Model& model,
                       const ModelChoice& choice, const LayoutRequest& request,
                       const PlanOptions& options) {
  const std::string fixes = what_would_fit(forecast, model, choice, request);
  const std::optional<Workload>& if_short = forecast.demand.if_short;
  if (training_starts(search.with_memory(forecast.machines.offered), request, options)) {
    forecast.warnings.push_back("training would start, but may run out of memory. " + fixes);
  } else if (if_short && LayoutSearch(model, *if_short, search.allocation()).best(request).fits()) {
    forecast.warnings.push_back(fmt::format(
        "the run fits only if its examples are short: about {} tokens at most, as in the start of "
        "the text. Lower --max-length, or run riata-preprocess and plan again. {}",
        log::count(if_short->longest), fixes));
  } else {
    forecast.refusal =
        fmt::format("the run doesn't fit {}. {}",
                    forecast.fastest ? "without offload" : "in any of these layouts", fixes);
  }
}

}  // namespace

Forecast make_forecast(const PlanOptions& options) {
  Forecast forecast{.machines = find_machines(options)};
  forecast.machines.allocation = with_given_links(forecast.machines.allocation, options.layout);
  const Machines& machines = forecast.machines;
  ModelChoice choice = model_to_train(options.source);
  const Classes classes = some_classes(choice);
  choice.suit(planned_task(options), classes);
  const Model model = load_shapes(choice);
  forecast.model_name = choice.name;
  forecast.is_multimodal = model.family.is_multimodal;
  forecast.parameters = model.parameters();
  forecast.active_parameters = model.active_parameters();
  forecast.trained_parameters = model.trained_parameters();
  forecast.blocks = model.blocks();
  forecast.demand = find_demand(options, model, machines.allocation.ranks);

  // Its mistakes would otherwise show only once the job has started.
  const LearningRate checked(options, options.total_num_steps.value_or(1));
  const LayoutRequest request = read_request(options.layout, model, machines.allocation);
  // A site's figure is for 16 bits.
  if (request.precision == at::kFloat) forecast.machines.allocation.flops = 0;
  const LayoutSearch search(model, forecast.demand.workload, machines.allocation);
  forecast.as_given = search.best(request);
  if (options.layout.show_program) forecast.program = search.listing(forecast.as_given.layout);
  forecast.layouts = list_layouts(search, request, options);
  forecast.fastest = find_fastest(search, forecast.layouts, request);
  const Estimate& chosen =
      forecast.fastest ? forecast.layouts[*forecast.fastest] : forecast.as_given;
  forecast.extra_flags = flags_beyond(request, chosen.layout);
  if (!forecast.as_given.fits())
    explain_shortfall(forecast, search, model, choice, request, options);

  if (const auto steps = forecast.demand.steps) {
    forecast.cost = estimate_cost(chosen, *steps, machines, options);
    forecast.cost_as_given = estimate_cost(forecast.as_given, *steps, machines, options);
  }
  if (forecast.demand.held_out.count > 0) {
    forecast.scoring = plan_scoring(options.infer, choice, model, chosen.layout,
                                    machines.allocation, forecast.demand.held_out);
  }
  forecast.checkpoint = checkpoint_bytes(model);
  forecast.disks = plan_disks(options, model, machines);
  add_warnings(forecast, options);
  return forecast;
}

}  // namespace riata
