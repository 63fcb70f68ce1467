#include "base/json.h"

#include <nlohmann/json.hpp>

#include "plan/forecast.h"

namespace riata {
namespace {

constexpr int kVersion = 1;

template <typename T>
void add_if_known(Json& object, const char* key, const std::optional<T>& value) {
  if (value) object[key] = *value;
}

Json describe(const Estimate& estimate) {
  const Layout& layout = estimate.layout;
  const Memory& memory = estimate.memory;
  const char* offload = layout.offloads_weights() ? "all" : "optimizer";
  return {{"flags", layout.flags()},
          {"zero", layout.zero},
          {"precision", layout.precision_name()},
          {"micro_batch_tokens", layout.micro_batch_tokens},
          {"recompute", layout.recompute},
          {"offload", layout.offloads_optimizer() ? offload : "none"},
          {"shard_within", layout.shard_within},
          {"expert_parallel", layout.expert_parallel},
          {"context_parallel", layout.context_parallel},
          {"pipeline_stages", layout.stages},
          {"pipeline_chunks", layout.chunks_per_stage},
          {"bubble", estimate.time.bubble},
          {"prefetch", layout.prefetch},
          {"fits", estimate.fits()},
          {"step_seconds", estimate.time.total},
          {"memory",
           {{"weights", memory.weights},
            {"gradients", memory.gradients},
            {"optimizer", memory.optimizer},
            {"activations", memory.activations},
            {"buffers", memory.buffers},
            {"runtime", memory.runtime},
            {"device", memory.device()},
            {"host", memory.host}}}};
}

}  // namespace

std::string as_json(const Forecast& forecast, const std::string& command) {
  Json plan = {{"version", kVersion},
               {"fits", forecast.as_given.fits()},
               {"parameters", forecast.parameters},
               {"active_parameters", forecast.active_parameters},
               {"trained_parameters", forecast.trained_parameters},
               {"nodes", forecast.machines.nodes},
               {"ranks", forecast.machines.allocation.ranks},
               {"batch_size", forecast.demand.batch_size},
               {"longest_example", forecast.demand.workload.longest},
               {"layout", describe(forecast.as_given)},
               {"warnings", forecast.warnings}};
  for (const Estimate& layout : forecast.layouts) plan["layouts"].push_back(describe(layout));
  add_if_known(plan, "fastest", forecast.fastest);
  add_if_known(plan, "steps", forecast.demand.steps);
  if (const auto& cost = forecast.cost_as_given) {
    plan["seconds"] = cost->seconds;
    plan["time_limit_minutes"] = cost->time_limit_minutes;
    plan["jobs"] = cost->jobs;
    add_if_known(plan, "service_units", cost->service_units);
    add_if_known(plan, "money", cost->money);
  }
  if (const auto& scoring = forecast.scoring) {
    plan["evaluation"] = {
        {"device", scoring->device}, {"cache", scoring->cache}, {"fits", scoring->fits}};
  }
  for (const Disk& disk : forecast.disks) {
    Json& entry = plan[disk.is_local ? "local_disk" : "shared_disk"];
    entry = {{"needed", disk.needed}, {"fits", disk.fits()}};
    add_if_known(entry, "room", disk.room);
  }
  if (!command.empty()) plan["command"] = command;
  return dump_json(plan) + "\n";
}

}  // namespace riata
