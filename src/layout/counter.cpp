#include "layout/counter.h"

#include <bit>
#include <cmath>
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

double flops_rate(const Placement& placement, const Allocation& rated, double tokens) {
  // An expert's matmuls see only its share of the tokens.
  if (const Model& model = placement.model; model.routers > 0)
    tokens *= std::min(static_cast<double>(model.active_experts * placement.mesh.experts) /
                           static_cast<double>(model.experts),
                       1.0);
  const double half_speed = rated.gpus ? kHalfSpeedTokensOnGpu : kHalfSpeedTokensOnCpu;
  return rated.flops * kShareOfPeak * tokens / (tokens + half_speed);
}

double update_seconds(double elements, const Placement& placement, const Allocation& rated) {
  const bool on_gpu = rated.gpus && !placement.layout.offloads_optimizer();
  return kUpdateBytes * elements /
         (on_gpu ? kShareOfMemoryRate * rated.memory_rate : kHostMemoryRate);
}

// The rings of a node's ranks share the network.
double link_rate(const MeshShape& mesh, MeshAxis axis, const Allocation& rated) {
  const auto [stride, span] = mesh.bounds(axis);
  if (span == mesh.ranks ? span <= rated.ranks_per_node : rated.ranks_per_node % span == 0)
    return rated.node_link;
  return (rated.ranks_per_node == 1 ? rated.network : std::min(rated.node_link, rated.network)) /
         std::min(stride, rated.ranks_per_node);
}

// A reduce-scatter or an all-gather takes ranks - 1 hops, each with a rank's part of the bytes.
double transfer_seconds(const Instruction& transfer, const Placement& placement,
                        const Allocation& rated) {
  const double to = placement.storage(transfer.subject, transfer.to).bytes();
  const double from = placement.storage(transfer.subject, transfer.from).bytes();
  if (transfer.op == Op::kCopy) return std::min(to, from) / kHostLinkRate;
  const int ranks = placement.mesh.size(transfer.axis);
  const double rate = link_rate(placement.mesh, transfer.axis, rated);
  if (transfer.op == Op::kSwap) return to / rate;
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
    if (!placement.buffers.specs[buffer].role.trained || !placement.users_here(buffer)) continue;
    memory.checkpoint += kStateBytes * static_cast<double>(placement.slice_size(buffer));
  }
  // One message may still be on its way.
  double activations = placement.layout.stages > 1 ? profile.hidden_bytes() : 0;
  double buffers = 0;
  double inputs_on_host = 0;
  double most_on_host = 0;
  // LibTorch's pinned memory comes in powers of two.
  const auto pinned =
      static_cast<double>(std::bit_ceil(static_cast<uint64_t>(profile.hidden_bytes())));
  for (const Instruction& next : program) {
    const Footprint footprint = next.op <= Op::kTake ? profile.footprint(next) : Footprint();
    if (next.keep == Keep::kHostInput && (next.op == Op::kForward || next.op == Op::kRecompute)) {
      const int sign = next.op == Op::kForward ? 1 : -1;
      most_on_host = std::max(most_on_host, inputs_on_host += sign * pinned);
      if (!allocation.gpus) activations += sign * profile.hidden_bytes();
    }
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
  if (allocation.gpus) memory.host += kGpuProcessBytes + most_on_host;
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

StageTime count_time(const Program& program, const Placement& placement, const Profile& profile,
                     const Allocation& allocation, double tokens) {
  using enum StageTask::Kind;
  const Allocation rated = with_rates(allocation, placement.layout.precision);
  const double rate = flops_rate(placement, rated, tokens);
  const MeshShape& mesh = placement.mesh;
  const int last = std::ranges::max(program, {}, &Instruction::micro_batch).micro_batch;
  StageTime time{.message = kSecondsAHop +
                            profile.hidden_bytes() / link_rate(mesh, MeshAxis::kPipeline, rated)};
  for (const Instruction& next : program) {
    if (next.op == Op::kUpdate)
      time.update +=
          update_seconds(static_cast<double>(placement.shard_size(next.subject)), placement, rated);
    // Nothing is left to hide this one behind.
    if (next.op == Op::kSwap) time.update += transfer_seconds(next, placement, rated);
    if (next.micro_batch < last - 1 || next.op == Op::kSwap) continue;
    double moving = next.transfers() ? transfer_seconds(next, placement, rated) : 0;
    if (next.op == Op::kFetchInput) moving = 2 * profile.hidden_bytes() / kHostLinkRate;
    if (next.micro_batch == last) time.last_transfers += moving;
    if (next.micro_batch == std::max(last - 1, 0)) time.transfers += moving;
    if (!next.computes() || next.micro_batch != last) continue;
    const Footprint footprint = profile.footprint(next);
    const double computing = footprint.flops / rate;
    const double exchanging = exchange_seconds(footprint.exchanged[0], mesh.experts, rated) +
                              exchange_seconds(footprint.exchanged[1], mesh.context, rated);
    time.compute += computing;
    time.exchanges += exchanging;
    const bool goes_forward =
        next.op == Op::kForward || next.subject + 1 == placement.model.units.size();
    const StageTask::Kind kind =
        goes_forward ? kForward : (next.op == Op::kWeightGrads ? kWeightGrads : kBackward);
    (next.keep == Keep::kRouting ? time.routing
                                 : time.tasks[{placement.chunk_of(next.subject), kind}]) +=
        computing + exchanging;
  }
  return time;
}

// A full pipeline moves at the pace of its slowest stage, so the schedule is followed only that
// far.
StepTime step_time(const std::vector<StageTime>& stages, const Layout& layout,
                   double micro_batches) {
  const auto unhidden = [](const StageTime& stage, double seconds) {
    return seconds - kHiddenShare * std::min(stage.compute, seconds);
  };
  const auto each = [&](const StageTime& stage) {
    return stage.compute + stage.exchanges + unhidden(stage, stage.transfers);
  };
  const auto once = [&](const StageTime& stage) {
    return unhidden(stage, stage.last_transfers) - unhidden(stage, stage.transfers) + stage.update;
  };
  const StageTime& slowest = *std::ranges::max_element(stages, {}, each);
  StepTime time{
      .compute = micro_batches * slowest.compute,
      .transfers = (micro_batches - 1) * slowest.transfers + slowest.last_transfers +
                   micro_batches * slowest.exchanges,
      .update = slowest.update,
      .total = micro_batches * each(slowest) + once(*std::ranges::max_element(stages, {}, once))};
  if (layout.stages == 1) return time;
  const int followed = static_cast<int>(std::min(std::ceil(micro_batches), 2.0 * layout.stages));
  const auto seconds = [&](const StageTask& task) {
    const StageTime& stage = stages[task.chunk % layout.stages];
    const auto found = stage.tasks.find({task.chunk, task.kind});
    return found == stage.tasks.end()
               ? 0
               : found->second * each(stage) / std::max(stage.compute + stage.exchanges, 1e-30);
  };
  const double filling = makespan(layout.pipeline(followed, true), seconds, slowest.message) -
                         followed * (each(slowest) - slowest.routing);
  const double on_link = 2 * layout.chunks_per_stage * slowest.message;
  time.total += std::max(filling, 0.0) + (layout.stages - 1) * slowest.routing +
                micro_batches * std::max(on_link - each(slowest), 0.0);
  time.bubble = 1;
  for (const StageTime& stage : stages)
    time.bubble -= (micro_batches * each(stage) + once(stage)) / layout.stages / time.total;
  return time;
}

std::vector<double> unit_seconds(const Placement& placement, const Profile& profile,
                                 const Allocation& allocation, double micro_batches,
                                 double tokens) {
  const Allocation rated = with_rates(allocation, placement.layout.precision);
  const Model& model = placement.model;
  const double recomputed =
      static_cast<double>(placement.layout.recompute) / static_cast<double>(model.blocks());
  std::vector<double> seconds;
  for (size_t unit = 0; unit < model.units.size(); ++unit) {
    const auto flops = [&](Op op) {
      return profile.footprint({.op = op, .subject = unit, .keep = Keep::kTape}).flops;
    };
    const double all =
        flops(Op::kForward) * (model.units[unit].block ? 1 + recomputed : 1) + flops(Op::kBackward);
    double updated = 0;
    for (const size_t buffer : placement.buffers.of_unit[unit]) {
      if (placement.buffers.specs[buffer].role.trained)
        updated += static_cast<double>(placement.shard_size(buffer));
    }
    seconds.push_back(micro_batches * all / flops_rate(placement, rated, tokens) +
                      update_seconds(updated, placement, rated));
  }
  return seconds;
}

}  // namespace riata
