#include "layout/counter.h"

#include <numeric>

#include "base/log.h"
#include "ops/cpu/arena.h"

namespace riata {
namespace {

constexpr double kMiB = 0x1p20;

// Measured on CPUs: the resident part of LibTorch and MPI.
constexpr double kCpuProcessBytes = 175 * kMiB;
// Allowances, which no GPU has confirmed: the gaps that its allocator leaves, as a share of
// activations and buffers; the code and workspaces of cuBLAS and cuDNN; and a CUDA process on the
// host.
constexpr double kGapShare = 0.1;
constexpr double kGpuWorkspaceBytes = 256 * kMiB;
constexpr double kGpuProcessBytes = 2048 * kMiB;

constexpr double kSecondsAHop = 10e-6;
// A micro-batch of this many tokens runs at half the speed of a large one.
constexpr double kHalfSpeedTokensOnGpu = 512;
constexpr double kHalfSpeedTokensOnCpu = 32;
// An update reads and writes the state. It reads the gradient, as the norm has done.
constexpr double kUpdateBytes = 2 * kStateBytes + 2 * sizeof(float);
constexpr double kShareOfMemoryRate = 0.75;
// In bytes a second, for a rank.
constexpr double kHostMemoryRate = 20e9;
constexpr double kHostLinkRate = 20e9;

// A reduce-scatter or an all-gather takes ranks - 1 hops, each with a rank's part of the bytes.
double transfer_seconds(const Instruction& transfer, const Placement& placement,
                        const Allocation& rated) {
  const double to = placement.storage(transfer.subject, transfer.to).bytes();
  const double from = placement.storage(transfer.subject, transfer.from).bytes();
  if (transfer.op == Op::kCopy) return std::min(to, from) / kHostLinkRate;
  const int ranks = placement.mesh.size(transfer.axis);
  const int stride = placement.mesh.stride(transfer.axis);
  double rate = rated.node_link;
  if (ranks * stride > rated.ranks_per_node) {
    // The rings of a node's ranks share the network.
    rate = (rated.ranks_per_node == 1 ? rated.network : std::min(rate, rated.network)) /
           std::min(stride, rated.ranks_per_node);
  }
  const auto shard = static_cast<double>(placement.shard_size(transfer.subject) * sizeof(float));
  const bool goes_both_ways = transfer.op == Op::kAllReduce;
  return (goes_both_ways ? 2 : 1) * (ranks - 1) *
         (kSecondsAHop + (goes_both_ways ? shard : std::max(to, from)) / ranks / rate);
}

// Each rank keeps its own part, and those of a node share the network for what leaves it.
double exchange_seconds(double bytes, int ranks, const Allocation& rated) {
  const double part = bytes / ranks;
  const int near =
      rated.ranks_per_node % ranks == 0 ? ranks : std::gcd(ranks, rated.ranks_per_node);
  return std::max(part * (ranks - 1) / rated.node_link,
                  part * (ranks - near) * rated.ranks_per_node / rated.network) +
         (bytes > 0 ? 3 * (ranks - 1) * kSecondsAHop : 0);
}

}  // namespace

std::string Memory::describe() const {
  return fmt::format(
      "{} a rank (weights {}, gradients {}, optimiser {}, activations {}, buffers {}, runtime "
      "{}){}",
      log::bytes(device()), log::bytes(weights), log::bytes(gradients), log::bytes(optimizer),
      log::bytes(activations), log::bytes(buffers), log::bytes(runtime),
      host > 0 ? " and " + log::bytes(host) + " on the host" : "");
}

double fixed_runtime(const Allocation& allocation) {
  return allocation.gpus ? kCudaContextBytes + kNcclBytes + kGpuWorkspaceBytes : kCpuProcessBytes;
}

Memory count_memory(const Program& program, const Placement& placement, const Profile& profile,
                    const Allocation& allocation) {
  Memory memory;
  for (size_t buffer = 0; buffer < placement.buffers.specs.size(); ++buffer) {
    for (const Slot slot : placement.lasting(buffer)) {
      const Storage storage = placement.storage(buffer, slot);
      double& of_state = slot < Slot::kGrads ? memory.optimizer : memory.gradients;
      double& on_device = slot <= Slot::kHostWeights ? memory.weights : of_state;
      (storage.on_host && allocation.gpus ? memory.host : on_device) += storage.bytes();
    }
    if (!placement.buffers.specs[buffer].role.trained) continue;
    memory.checkpoint += kStateBytes * static_cast<double>(placement.slice_size(buffer));
  }
  double activations = 0;
  double buffers = 0;
  for (const Instruction& next : program) {
    const Footprint footprint = next.op <= Op::kBackward ? profile.footprint(next) : Footprint();
    if (next.op == Op::kAcquire) buffers += placement.storage(next.subject, next.to).bytes();
    if (next.op == Op::kRelease) buffers -= placement.storage(next.subject, next.to).bytes();
    if (activations + footprint.peak + buffers > memory.activations + memory.buffers) {
      memory.activations = activations + footprint.peak;
      memory.buffers = buffers;
    }
    activations += footprint.kept;
  }
  memory.runtime =
      fixed_runtime(allocation) +
      (allocation.gpus ? kGapShare * (memory.activations + memory.buffers) : kArenaSlack);
  if (allocation.gpus) memory.host += kGpuProcessBytes;
  return memory;
}

Allocation with_rates(Allocation allocation, at::ScalarType precision) {
  const auto fill = [](double& rate, double common) { rate = rate > 0 ? rate : common; };
  // An A100 on PCIe with 100 Gb/s InfiniBand, or a few cores.
  fill(allocation.flops, !allocation.gpus ? 200e9 : (precision == at::kFloat ? 19.5e12 : 312e12));
  fill(allocation.memory_rate, 1.6e12);
  fill(allocation.node_link, allocation.gpus ? 20e9 : 3e9);
  fill(allocation.network, allocation.gpus ? 12.5e9 : 1.25e9);
  return allocation;
}

StepTime count_time(const Program& program, const Placement& placement, const Profile& profile,
                    const Allocation& allocation, double micro_batches, double tokens) {
  const Allocation rated = with_rates(allocation, placement.layout.precision);
  const int last = program.back().micro_batch;
  double flops = 0;
  double exchanges = 0;  // which nothing hides
  double updated = 0;
  std::vector<double> transfers(last + 1);
  for (const Instruction& next : program) {
    if (next.computes() && next.micro_batch == last) {
      const Footprint footprint = profile.footprint(next);
      flops += footprint.flops;
      exchanges += exchange_seconds(footprint.exchanged, placement.mesh.experts, rated);
    }
    if (next.transfers()) transfers[next.micro_batch] += transfer_seconds(next, placement, rated);
    if (next.op == Op::kUpdate) updated += static_cast<double>(placement.shard_size(next.subject));
  }
  // An expert's matmuls see only its share of the tokens.
  const Model& model = placement.model;
  if (model.routers > 0)
    tokens *= std::min(static_cast<double>(model.active_experts * placement.mesh.experts) /
                           static_cast<double>(model.experts),
                       1.0);
  const double half_speed = allocation.gpus ? kHalfSpeedTokensOnGpu : kHalfSpeedTokensOnCpu;
  const double pass = flops / (rated.flops * kShareOfPeak * tokens / (tokens + half_speed));
  const auto overlapped = [&](double seconds) {
    return pass + exchanges + seconds - kHiddenShare * std::min(pass, seconds);
  };
  const bool on_gpu = allocation.gpus && !placement.layout.offloads_optimizer();
  const double update =
      kUpdateBytes * updated / (on_gpu ? kShareOfMemoryRate * rated.memory_rate : kHostMemoryRate);
  const double each = transfers[std::max(last - 1, 0)];
  return {.compute = micro_batches * pass,
          .transfers = (micro_batches - 1) * each + transfers[last] + micro_batches * exchanges,
          .update = update,
          .total = (micro_batches - 1) * overlapped(each) + overlapped(transfers[last]) + update};
}

}  // namespace riata
