#include <fmt/ranges.h>

#include <cmath>

#include "base/numbers.h"
#include "plan/forecast.h"
#include "pretrained/adapter.h"

namespace riata {
namespace {

constexpr int kMostRanksTried = 4096;
constexpr int64_t kLoraRank = 8;
// Below these, the GPUs spend a noticeable part of a step idle.
constexpr double kLeastBusyShare = 0.8;
constexpr double kLeastTokensAGpu = 2048;

std::optional<int> fewest_nodes(const Forecast& forecast, const Model& model,
                                LayoutRequest request) {
  const Machines& machines = forecast.machines;
  request.shard_within = 0;
  const auto fits = [&](int nodes) {
    const LayoutSearch search(model, forecast.demand.workload, machines.with_nodes(nodes));
    return search.allows(request) && search.best(request).fits();
  };
  int too_few = machines.nodes;
  int enough = 2 * too_few;
  while (!fits(enough)) {
    if (enough * machines.allocation.ranks_per_node > kMostRanksTried) return std::nullopt;
    too_few = enough;
    enough *= 2;
  }
  while (too_few + 1 < enough) {
    const int between = (too_few + enough) / 2;
    (fits(between) ? enough : too_few) = between;
  }
  return enough;
}

// What it takes beyond the options: LoRA, or failing that also NF4, which changes the result more.
std::optional<std::string> way_with_lora(const Forecast& forecast, ModelChoice choice,
                                         const LayoutRequest& request) {
  if (choice.from_scratch || choice.nf4) return std::nullopt;
  const bool has_lora = choice.adapter || choice.lora.any();
  if (!has_lora) choice.lora.rank = kLoraRank;
  Model adapted = build_model(choice.config(), Adapter(choice).lora());
  const auto fits = [&] {
    return LayoutSearch(adapted, forecast.demand.workload, forecast.machines.allocation)
        .best(request)
        .fits();
  };
  const std::string rank = fmt::format("--lora-r {}", kLoraRank);
  if (!has_lora && fits()) return fmt::format("with LoRA ({})", rank);
  try {
    quantize_base(adapted);
  } catch (const InputError&) {
    return std::nullopt;
  }
  if (!fits()) return std::nullopt;
  return fmt::format("with the frozen weights rounded to 4 bits ({}--base-precision nf4)",
                     has_lora ? "" : rank + " ");
}

void check_batch(Forecast& forecast) {
  const Allocation& allocation = forecast.machines.allocation;
  const int64_t batch = forecast.demand.batch_size;
  const Layout& layout =
      (forecast.fastest ? forecast.layouts[*forecast.fastest] : forecast.as_given).layout;
  if (layout.stages > 1 || layout.context_parallel > 1) return;
  const int64_t even = round_up(batch, allocation.ranks);
  const double tokens =
      forecast.demand.mean_length() * static_cast<double>(batch) / allocation.ranks;
  const char* device = allocation.gpus ? "GPU" : "rank";
  if (static_cast<double>(batch) < kLeastBusyShare * static_cast<double>(even)) {
    forecast.warnings.push_back(fmt::format(
        "a batch of {0} is too small to keep {1} {2}s busy: {3} of them get {4}. --batch-size {5} "
        "would take as long a step",
        batch, allocation.ranks, device, even - batch,
        batch < allocation.ranks ? "no example" : "one example fewer", even));
  } else if (allocation.gpus && tokens < kLeastTokensAGpu) {
    forecast.warnings.push_back(fmt::format(
        "a batch of {} is too small to keep a GPU busy: each gets about {:.0f} tokens a step. Use "
        "fewer GPUs, or a --batch-size of {:.0f} or more",
        batch, tokens, std::ceil(static_cast<double>(batch) * kLeastTokensAGpu / tokens)));
  }
}

// Only what would be enough, and is allowed.
std::string advise_on(const Disk& disk, const Forecast& forecast, const PlanOptions& options) {
  const auto count = static_cast<double>(disk.checkpoints);
  const auto too_many =
      disk.checkpoints - static_cast<int64_t>(count * disk.room.value_or(0) / disk.needed);
  const int64_t keep = options.checkpoints.keep - too_many;
  std::vector<std::string> ways;
  if (keep >= 1) ways.push_back(fmt::format("lower --keep to {}", keep));
  if (!disk.is_local) {
    ways.emplace_back("give a --run-dir with more room");
    return fmt::format("the checkpoints don't fit in the run folder; {}", fmt::join(ways, ", or "));
  }
  const double nodes =
      std::ceil(std::max(forecast.machines.nodes, 2) * disk.needed / disk.room.value_or(0));
  if (nodes <= forecast.machines.node.max_nodes.value_or(kMostRanksTried)) {
    ways.push_back(fmt::format("use {:.0f} nodes", nodes));
  }
  return fmt::format(
      "the checkpoints don't fit on a node's disk, so some saves will go straight to the run "
      "folder, which is slower{}{}",
      ways.empty() ? "" : "; ", fmt::join(ways, ", or "));
}

}  // namespace

std::string what_would_fit(const Forecast& forecast, const Model& model, const ModelChoice& choice,
                           const LayoutRequest& request) {
  const Machines& machines = forecast.machines;
  std::vector<std::string> ways;
  // With the options that fix the layout lifted, and the least offload that the table lacks.
  const LayoutSearch search(model, forecast.demand.workload, machines.allocation);
  for (const Offload offload : {Offload::kNone, Offload::kOptimizer, Offload::kAll}) {
    const Estimate open = search.best(request.only_with(offload));
    if (open.fits()) ways.push_back("with " + open.layout.flags());
    if (open.fits() || forecast.fastest) break;
  }
  if (forecast.fastest) ways.push_back("with " + forecast.extra_flags);
  if (const auto nodes = fewest_nodes(forecast, model, request)) {
    const bool is_allowed = *nodes <= machines.node.max_nodes.value_or(*nodes);
    ways.push_back(fmt::format("on {} nodes{}", *nodes,
                               is_allowed ? "" : " (more than this partition allows)"));
  }
  if (const auto way = way_with_lora(forecast, choice, request)) ways.push_back(*way);
  if (ways.empty())
    return "Neither more nodes nor LoRA would do; lower --max-length, or find more memory";
  return fmt::format("It would fit {}", fmt::join(ways, ", or "));
}

void add_warnings(Forecast& forecast, const PlanOptions& options) {
  check_batch(forecast);
  if (forecast.scoring && !forecast.scoring->fits) {
    forecast.warnings.push_back("evaluation doesn't fit; " + forecast.scoring->fix);
  }
  for (const Disk& disk : forecast.disks) {
    if (disk.fits()) continue;
    forecast.warnings.push_back(advise_on(disk, forecast, options));
  }
}

}  // namespace riata
