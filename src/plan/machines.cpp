#include "plan/machines.h"

#include <cmath>

#include "base/error.h"
#include "base/numbers.h"
#include "base/places.h"
#include "cluster/host_memory.h"
#include "comm/gpus.h"
#include "layout/counter.h"
#include "ops/device.h"
#include "options/sources.h"

namespace riata {
namespace {

// An option's value, or else that of a variable which stands for it in the job scripts.
std::optional<int> count_from(std::optional<int64_t> given, std::string_view option,
                              std::initializer_list<const char*> variables) {
  if (given) return given;
  for (const char* variable : variables) {
    if (const auto word = environment_variable(variable)) {
      return std::get<int64_t>(parse_value(*find_option(option).option, {*word}, variable));
    }
  }
  return std::nullopt;
}

Partition survey_this_node(const PlanOptions& options) {
  Partition node{.memory = static_cast<double>(job_memory())};
  if constexpr (kWithCuda) {
    if (options.comm.device != "cpu") node.gpus = count_usable_gpus();
    if (node.gpus > 0) {
      use_gpu(0);
      const Card card = card_of({at::kCUDA, 0}).value();
      node.bf16 = card.major >= kAmpere;
      node.fp8 = card.major >= kHopper;
      node.gpu_flops = card.sixteen_bit_flops();
      node.gpu_link = card.link_rate();
      node.gpu_memory = (static_cast<double>(free_gpu_memory({at::kCUDA, 0})) + kCudaContextBytes) /
                        kOfferedShareOfGpu;
    }
  }
  return node;
}

void apply_options(const PlanOptions& options, Partition& node) {
  node.gpus = static_cast<int>(options.gpus.value_or(node.gpus));
  if (options.gpu_memory) node.gpu_memory = *options.gpu_memory;
  if (options.gpu_tflops) node.gpu_flops = *options.gpu_tflops * 1e12;
  if (options.host_memory) node.memory = *options.host_memory;
  if (node.gpus == 0 && (options.gpu_memory || options.comm.device == "cuda")) {
    throw InputError("no GPUs are known of; give --gpus and --gpu-memory, or a --site with GPUs");
  }
  if (options.comm.device == "cpu") node.gpus = 0;
  if (node.gpus > 0 && options.ranks) {
    throw InputError("--ranks is for CPUs; each GPU has one, so give --gpus and --nodes");
  }
}

// As jobs/lib/launch.sh counts them.
int count_ranks(const PlanOptions& options, const Machines& machines) {
  const bool on_gpus = machines.node.gpus > 0;
  if (!machines.are_here) {
    return on_gpus ? machines.nodes * machines.node.gpus
                   : static_cast<int>(options.ranks.value_or(machines.nodes));
  }
  const int on_cpus = environment_variable("SLURM_JOB_ID") ? 1 : 2;
  return count_from(options.ranks, "ranks", {"RIATA_RANKS", "SLURM_NTASKS"})
      .value_or(machines.nodes * (on_gpus ? machines.node.gpus : on_cpus));
}

Allocation allocate(const PlanOptions& options, const Machines& machines) {
  const Partition& node = machines.node;
  const bool gpus = node.gpus > 0;
  if (!options.layout.memory_limit && !(gpus ? node.gpu_memory : node.memory)) {
    if (gpus)
      throw InputError("the memory of these GPUs is unknown; give --gpu-memory, such as 40G");
    throw InputError(
        "these nodes have no GPUs that are known of; give --gpus and --gpu-memory, or "
        "--host-memory to plan for their CPUs");
  }
  const int ranks = count_ranks(options, machines);
  const int ranks_per_node = divide_up(ranks, machines.nodes);
  const double host = node.memory.value_or(INFINITY) / ranks_per_node;
  const double device = options.layout.memory_limit
                            ? static_cast<double>(*options.layout.memory_limit)
                            : (gpus ? kOfferedShareOfGpu * node.gpu_memory.value_or(0) : host);
  const int generation = node.fp8 ? kHopper : (node.bf16 ? kAmpere : kAmpere - 1);
  return {.generation = gpus ? generation : 0,
          .ranks = ranks,
          .ranks_per_node = ranks_per_node,
          .device_memory = device,
          .host_memory = host,
          .flops = gpus ? node.gpu_flops.value_or(0) : 0,
          .node_link = gpus ? node.gpu_link.value_or(0) : 0,
          .network = node.network.value_or(0)};
}

}  // namespace

Allocation Machines::with_nodes(int count) const {
  Allocation more = allocation;
  more.ranks = count * allocation.ranks_per_node;
  return more;
}

Machines find_machines(const PlanOptions& options) {
  Machines machines{.are_here = !options.site && !options.gpus};
  const auto& partition = options.partition;
  if (options.site) {
    machines.node = machines.site.emplace(*options.site).partition(partition);
  } else if (machines.are_here) {
    if (partition) throw InputError("--partition needs --site, or --gpus and --gpu-memory");
    machines.node = survey_this_node(options);
    machines.nodes = count_from(options.nodes, "nodes", {"SLURM_JOB_NUM_NODES"}).value_or(1);
  } else {
    machines.node.name = partition.value_or("");
  }
  if (!machines.are_here) {
    const auto fewest = static_cast<int>(std::ceil(machines.node.min_nodes.value_or(1)));
    machines.nodes = static_cast<int>(options.nodes.value_or(fewest));
  }
  machines.node.check_nodes(machines.nodes);
  apply_options(options, machines.node);
  machines.allocation = allocate(options, machines);
  machines.offered = machines.allocation.device_memory;
  if (machines.allocation.gpus && !options.layout.memory_limit) {
    machines.allocation.device_memory *= 1 - kMarginOfGpu;
  }
  return machines;
}

}  // namespace riata
