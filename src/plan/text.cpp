#include <cmath>

#include "base/log.h"
#include "ops/experts.h"
#include "plan/forecast.h"

namespace riata {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", log::count(count), noun, count == 1 ? "" : "s");
}

std::string line(std::string_view label, const std::string& text) {
  return fmt::format("{:<12}{}\n", label, text);
}

std::string describe_machines(const Machines& machines) {
  const Allocation& allocation = machines.allocation;
  std::string text =
      machines.site ? machines.site->title + " " : (machines.are_here ? "here, " : "");
  if (!machines.node.name.empty()) text += machines.node.name + ", ";
  const std::string kind = machines.node.gpu.empty() ? "GPU" : machines.node.gpu + " GPU";
  text += fmt::format("{} of {} with {} each", counted(machines.nodes, "node"),
                      counted(allocation.ranks_per_node, allocation.gpus ? kind : "CPU rank"),
                      log::bytes(machines.offered));
  if (!allocation.gpus) return text;
  return text + (machines.node.memory ? ", and " + log::bytes(*machines.node.memory) + " a host"
                                      : "; host memory is unchecked without --host-memory");
}

std::string describe_margin(const Machines& machines) {
  if (machines.offered == machines.allocation.device_memory) return "";
  return line("Margin",
              fmt::format("{:.0f}% of what a GPU offers stays free, so a layout fits in {}",
                          100 * kMarginOfGpu, log::bytes(machines.allocation.device_memory)));
}

std::string describe_experts(const Forecast& forecast) {
  if (forecast.active_parameters == forecast.parameters) return "";
  return line("Experts",
              fmt::format("a token takes {}; where ranks divide the experts (ep), each may get {} "
                          "times its share of tokens",
                          counted(forecast.active_parameters, "parameter"), kImbalanceAllowed));
}

std::string describe_run(const Forecast& forecast) {
  const Demand& demand = forecast.demand;
  std::string model = forecast.model_name + ", " + counted(forecast.parameters, "parameter");
  if (forecast.is_multimodal) model += " in its text model";
  if (forecast.trained_parameters != forecast.parameters) {
    model += fmt::format(", {} of them trained", log::count(forecast.trained_parameters));
  }
  return line("Model", model + ", in " + forecast.as_given.layout.precision_name()) +
         describe_experts(forecast) + line("Machines", describe_machines(forecast.machines)) +
         describe_margin(forecast.machines) + line("Data", demand.basis) +
         line("Steps", fmt::format("{}{} each, of {} tokens on average and {} at most",
                                   demand.steps ? log::count(*demand.steps) + ", with " : "",
                                   counted(demand.batch_size, "example"),
                                   log::count(std::llround(demand.mean_length())),
                                   log::count(demand.workload.longest)));
}

std::string layout_name(const Layout& layout, const Allocation& allocation) {
  std::string name = fmt::format("zero {}", layout.zero);
  if (layout.expert_parallel > 1) name += fmt::format(", ep {}", layout.expert_parallel);
  if (layout.context_parallel > 1) name += fmt::format(", cp {}", layout.context_parallel);
  if (layout.stages > 1) name += fmt::format(", pp {}", layout.stages);
  if (layout.chunks_per_stage > 1) name += fmt::format("x{}", layout.chunks_per_stage);
  if (layout.shard_within != 0) {
    name += layout.shard_within == allocation.ranks_per_node
                ? ", within node"
                : fmt::format(", within {}", layout.shard_within);
  }
  if (layout.offloads_optimizer()) {
    name += layout.offloads_weights() ? ", offload all" : ", offload optimizer";
  }
  const std::string savings = std::string(layout.mlp_tile_tokens > 0 ? "t" : "") +
                              (layout.keeps_attention ? "k" : "") +
                              (layout.offloads_inputs ? "h" : "");
  return savings.empty() ? name : name + " [" + savings + "]";
}

std::string layout_table(const Forecast& forecast) {
  constexpr std::string_view kRow =
      "{:1} {:<{}}{:>7}{:>10}{:>8}{:>7}{:>7}{:>7}{:>8}{:>8}{:>7}{:>7}{:>8}{:>7}  {}\n";
  const Allocation& allocation = forecast.machines.allocation;
  const auto gib = [](double bytes) {
    return fmt::format("{:.{}f}", bytes / 0x1p30, bytes < 10 * 0x1p30 ? 2 : 1);
  };
  std::string table =
      fmt::format("\nMemory in GiB for each {}, and for each host. * marks the layout to use.\n",
                  allocation.gpus ? "GPU" : "rank");
  size_t width = 26;
  for (const Estimate& estimate : forecast.layouts)
    width = std::max(width, layout_name(estimate.layout, allocation).size() + 1);
  table +=
      fmt::format(kRow, "", "layout", width, "tokens", "recompute", "weights", "grads", "optim",
                  "activ", "buffers", "runtime", "total", "host", "s/step", "bubble", "fits");
  for (size_t i = 0; i < forecast.layouts.size(); ++i) {
    const Estimate& estimate = forecast.layouts[i];
    const Memory& memory = estimate.memory;
    const double host =
        (allocation.gpus ? memory.host : memory.device()) * allocation.ranks_per_node;
    const bool device_is_full = memory.device() > allocation.device_memory;
    table += fmt::format(
        kRow, forecast.fastest == i ? "*" : "", layout_name(estimate.layout, allocation), width,
        estimate.layout.micro_batch_tokens,
        fmt::format("{}/{}", estimate.layout.recompute, forecast.blocks), gib(memory.weights),
        gib(memory.gradients), gib(memory.optimizer), gib(memory.activations), gib(memory.buffers),
        gib(memory.runtime), gib(memory.device()), gib(host),
        fmt::format("{:.2f}", estimate.time.total),
        estimate.layout.stages > 1 ? fmt::format("{:.0f}%", 100 * estimate.time.bubble) : "",
        estimate.fits() ? "yes" : (device_is_full ? "no" : "no (host)"));
  }
  for (const auto& [sign, meaning] :
       {std::pair(", cp ", "cp: the ranks that divide an example.\n"),
        {", pp ",
         "pp: pipeline stages, times the chunks of each. The memory is the fullest stage's.\n"},
        {" [", "t: feed-forward in tiles; k: attention's output kept; h: inputs on the host.\n"}}) {
    if (table.find(sign) != std::string::npos) table += meaning;
  }
  return table + "\n";
}

std::string describe_scoring(const Scoring& scoring) {
  std::string text =
      fmt::format("{} a rank: weights {}", log::bytes(scoring.device), log::bytes(scoring.weights));
  if (scoring.prompts > 0) {
    text += fmt::format(", key-value cache {} ({}, {}, {})", log::bytes(scoring.cache),
                        counted(scoring.prompts, "prompt"), counted(scoring.beams, "beam"),
                        counted(scoring.new_tokens, "new token"));
  }
  return text + (scoring.fits ? "; fits" : "; doesn't fit");
}

std::string describe_disk(const Disk& disk, const Forecast& forecast) {
  const std::string text =
      disk.is_local
          ? fmt::format("{} on each node", log::bytes(disk.needed))
          : fmt::format("{} in the run folder, for {} of {}", log::bytes(disk.needed),
                        counted(disk.checkpoints, "checkpoint"), log::bytes(forecast.checkpoint));
  if (!disk.room) return text + "; no limit is known";
  return fmt::format("{}; {} in {}{}", text, disk.fits() ? "fits" : "doesn't fit",
                     log::bytes(*disk.room), forecast.machines.site ? "" : " free here");
}

std::string describe_cost(const Forecast& forecast) {
  if (!forecast.cost) return line("Estimate", "hours need --train-file, --dataset or --max-steps");
  const Cost& cost = *forecast.cost;
  std::string text = cost.seconds < 3600
                         ? fmt::format("{:.1f} minutes of training", cost.seconds / 60)
                         : fmt::format("{:.1f} hours of training", cost.seconds / 3600);
  if (cost.service_units) text += fmt::format(", {:.1f} service units", *cost.service_units);
  if (cost.money) text += fmt::format(", costing {:.2f}", *cost.money);
  if (cost.jobs > 1) text += fmt::format("; allow {0} jobs (riata-submit --chain {0})", cost.jobs);
  const Allocation rated =
      with_rates(forecast.machines.allocation, forecast.as_given.layout.precision);
  return line("Estimate", text) +
         line("Assuming",
              fmt::format("up to {:.0f}% of {:g} TFLOP/s, {:g} GB/s within a node and {:g} between "
                          "nodes, and {:.0f}% overlap;",
                          100 * kShareOfPeak, rated.flops / 1e12, rated.node_link / 1e9,
                          rated.network / 1e9, 100 * kHiddenShare)) +
         line("", "start-up, saving and evaluation are not counted");
}

}  // namespace

std::string as_text(const Forecast& forecast, const std::string& command) {
  if (!forecast.program.empty()) return forecast.program + "\n";
  std::string text = describe_run(forecast) + layout_table(forecast);
  if (forecast.scoring) text += line("Evaluation", describe_scoring(*forecast.scoring));
  for (const Disk& disk : forecast.disks) {
    text += line(disk.is_local ? "Local disk" : "Shared disk", describe_disk(disk, forecast));
  }
  if (!command.empty()) text += describe_cost(forecast);
  for (const std::string& warning : forecast.warnings) text += line("Warning", warning);
  return command.empty() ? text : text + "\n" + command + "\n";
}

}  // namespace riata
