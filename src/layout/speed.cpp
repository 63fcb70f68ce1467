#include "layout/speed.h"

#include <algorithm>

#include "engine/schedule.h"
#include "layout/memory.h"

namespace riata {
namespace {

constexpr double kFp32 = 4;
constexpr double kSecondsAHop = 10e-6;
// A micro-batch of this many tokens runs at half the speed of a large one.
constexpr double kHalfSpeedTokensOnGpu = 512;
constexpr double kHalfSpeedTokensOnCpu = 32;
// AdamW reads four values and writes three, and the norm reads one.
constexpr double kUpdateBytes = 8 * kFp32;
constexpr double kShareOfMemoryRate = 0.75;
// In bytes a second, for a rank.
constexpr double kHostMemoryRate = 20e9;
constexpr double kHostLinkRate = 20e9;

// A reduce-scatter or an all-gather takes ranks - 1 hops, each with a rank's part of the bytes.
double ring_seconds(double bytes, double ranks, double rate) {
  return (ranks - 1) * (kSecondsAHop + bytes / ranks / rate);
}

}  // namespace

Allocation with_rates(Allocation allocation, at::ScalarType precision) {
  const auto fill = [](double& rate, double common) { rate = rate > 0 ? rate : common; };
  // An A100 on PCIe with 100 Gb/s InfiniBand, or a few cores.
  fill(allocation.flops, !allocation.gpus ? 200e9 : (precision == at::kFloat ? 19.5e12 : 312e12));
  fill(allocation.memory_rate, 1.6e12);
  fill(allocation.node_link, allocation.gpus ? 20e9 : 3e9);
  fill(allocation.network, allocation.gpus ? 12.5e9 : 1.25e9);
  return allocation;
}

StepTime step_time(const Model& model, const Layout& layout, const Allocation& allocation,
                   const Batching& batching) {
  const Allocation rated = with_rates(allocation, layout.precision);
  const Numerics numerics = numerics_of(layout, allocation);
  const BufferPlan plan = plan_buffers(model);
  const double shards = layout.shards(allocation.ranks);
  const double replicas = allocation.ranks / shards;
  const auto rate_among = [&](double ranks) {
    if (allocation.ranks_per_node == 1) return rated.network;
    return ranks <= allocation.ranks_per_node ? rated.node_link
                                              : std::min(rated.node_link, rated.network);
  };
  // Each of a node's ranks has a ring to the other copies, and they share the network.
  const double replica_rate =
      rate_among(allocation.ranks) / std::min<double>(shards, allocation.ranks_per_node);
  const auto size = [&](size_t buffer) {
    return static_cast<double>(padded_size(plan.members[buffer], allocation.ranks));
  };
  const auto among_shards = [&](double bytes) {
    return ring_seconds(bytes, shards, rate_among(shards));
  };

  double flops = 0;
  double each_micro_batch = 0;
  double each_step = 0;
  double trained = 0;
  std::vector<bool> whole(plan.members.size());
  for (const Visit& visit : plan_visits(model, plan, /*backward=*/true, layout)) {
    const Footprint unit = footprint(model, visit.unit, batching.typical, numerics);
    if (visit.forward || visit.recomputed) flops += unit.forward_flops;
    if (visit.backward) flops += unit.backward_flops;
    for (const size_t buffer : visit.reads) {
      if (whole[buffer]) continue;
      whole[buffer] = true;
      const double bytes = numerics.element * size(buffer);
      if (layout.shards_weights()) each_micro_batch += among_shards(bytes);
      if (layout.offloads_weights()) {
        each_micro_batch += bytes / (layout.shards_weights() ? shards : 1) / kHostLinkRate;
      }
    }
    for (const size_t buffer : visit.releases) whole[buffer] = false;
    for (const size_t buffer : visit.reduces) {
      const double bytes = kFp32 * size(buffer);
      trained += size(buffer);
      double& sums = layout.shards_gradients() ? each_micro_batch : each_step;
      sums +=
          among_shards(bytes) + (layout.offloads_optimizer() ? bytes / shards / kHostLinkRate : 0);
      each_step += 2 * ring_seconds(bytes / shards, replicas, replica_rate);
      if (!layout.shards_weights()) each_step += among_shards(numerics.element * size(buffer));
    }
  }

  const double tokens =
      std::max(batching.typical.tokens.count + batching.typical.source.count, 1.0);
  const double half_speed = allocation.gpus ? kHalfSpeedTokensOnGpu : kHalfSpeedTokensOnCpu;
  const double pass = flops / (rated.flops * kShareOfPeak * tokens / (tokens + half_speed));
  const auto overlapped = [&](double transfers) {
    return pass + transfers - kHiddenShare * std::min(pass, transfers);
  };
  const bool on_gpu = allocation.gpus && !layout.offloads_optimizer();
  const double update = kUpdateBytes * trained / shards /
                        (on_gpu ? kShareOfMemoryRate * rated.memory_rate : kHostMemoryRate);
  // What is sent once a step can hide only behind one micro-batch.
  return {.compute = batching.micro_batches * pass,
          .transfers = batching.micro_batches * each_micro_batch + each_step,
          .update = update,
          .total = (batching.micro_batches - 1) * overlapped(each_micro_batch) +
                   overlapped(each_micro_batch + each_step) + update};
}

}  // namespace riata
