#include "layout/estimator.h"

#include <fmt/format.h>

#include <cmath>

#include "layout/meshes.h"
#include "model/layers.h"

namespace riata {

const Batching& Estimator::batching_for(const Layout& layout) const {
  const std::pair key(layout.mesh(allocation_.ranks).batch_shares(), layout.shared_tokens());
  if (const auto known = batchings_.find(key); known != batchings_.end()) return known->second;
  return batchings_[key] =
             batch_workload(workload_, key.first, key.second, attention_length(*model_));
}

Placement Estimator::placement(const Layout& layout, int stage) const {
  return {*model_, buffers_, layout, layout.mesh(allocation_.ranks), stage};
}

const Profile& Estimator::profile(const Layout& layout, Purpose purpose,
                                  const BatchShape& shape) const {
  const std::tuple key(Profile::kind_of(layout), purpose, shape);
  return profiles_.try_emplace(key, placement(layout, 0), allocation_.generation, purpose, shape)
      .first->second;
}

Estimate Estimator::estimate(Layout layout) const {
  const Batching& batching = batching_for(layout);
  const Profile& typical = profile(layout, Purpose::kStep, batching.typical);
  const double tokens = std::max(batching.typical.rows() / layout.context_parallel, 1.0);
  if (layout.stages > 1) {
    layout.cuts = cut_evenly(
        unit_seconds(placement(layout, 0), typical, allocation_, batching.micro_batches, tokens),
        layout.stages * layout.chunks_per_stage);
  }
  // Further micro-batches are like the one before the last, and find a pipeline full.
  const int64_t enough = layout.stages * std::min(layout.chunks_per_stage, 2) + 2;
  const auto micro_batches =
      static_cast<int>(batching.most_micro_batches == 1
                           ? 1
                           : std::clamp<int64_t>(batching.most_micro_batches, 3, enough));
  Estimate estimate{.layout = layout,
                    .most_tokens = batching.largest.rows() / layout.context_parallel};
  const bool fills_host =
      allocation_.gpus && (layout.offloads_optimizer() || layout.offloads_inputs);
  const auto add = [&](const Memory& memory) {
    estimate.fullness = std::max({estimate.fullness, memory.device() / allocation_.device_memory,
                                  fills_host ? memory.host / allocation_.host_memory : 0});
    const Memory before = estimate.memory;
    if (memory.device() > before.device()) estimate.memory = memory;
    estimate.memory.host = std::max(memory.host, before.host);
    estimate.memory.checkpoint = std::max(memory.checkpoint, before.checkpoint);
  };
  std::vector<StageTime> stages;
  for (int stage = 0; stage < layout.stages; ++stage) {
    const Placement place = placement(layout, stage);
    const Program step = build_program(place, Purpose::kStep, micro_batches);
    add(count_memory(step, place, profile(layout, Purpose::kStep, batching.largest), allocation_));
    stages.push_back(count_time(step, place, typical, allocation_, tokens));
  }
  const BatchShape& held_out = batching.largest_held_out;
  for (int stage = 0; held_out.rows() > 0 && stage < layout.stages; ++stage) {
    const Placement place = placement(layout, stage);
    add(count_memory(build_program(place, Purpose::kInference, 2), place,
                     profile(layout, Purpose::kInference, held_out), allocation_));
  }
  estimate.time = step_time(stages, layout, batching.micro_batches);
  return estimate;
}

std::string Estimator::listing(const Layout& layout) const {
  const auto micro_batches = static_cast<int>(std::ceil(batching_for(layout).micro_batches));
  std::string text = "the program of a step with " + layout.flags() + ":";
  for (int stage = 0; stage < layout.stages; ++stage) {
    const Placement place = placement(layout, stage);
    if (layout.stages > 1) text += fmt::format("\non stage {}:", stage);
    for (const Instruction& next : build_program(place, Purpose::kStep, micro_batches))
      text += "\n" + describe(next, place);
  }
  return text;
}

}  // namespace riata
