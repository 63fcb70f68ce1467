#include "layout/meshes.h"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "model/layers.h"

namespace riata {
namespace {

// More would shrink the bubble less than they add messages.
constexpr int kMostChunksTried = 2;

int64_t fewest_heads(const Model& model) {
  int64_t heads = INT64_MAX;
  for_each_branch<SelfAttention>(
      model, [&](const SelfAttention& layer) { heads = std::min(heads, layer.shape.heads); });
  return heads;
}

// What is asked for, or else 1 and the others that the filter lets through.
std::set<int> sizes(std::optional<int> asked, int most, const std::function<bool(int)>& suits) {
  if (asked) return {*asked};
  std::set<int> all{1};
  for (int size = 2; size <= most; ++size) {
    if (suits(size)) all.insert(size);
  }
  return all;
}

// None, the most inside a node, and the most of all.
std::set<int> extremes(const std::set<int>& all, int ranks_per_node) {
  int within_node = *all.begin();
  for (const int size : all) within_node = ranks_per_node % size == 0 ? size : within_node;
  return {*all.begin(), within_node, *all.rbegin()};
}

}  // namespace

std::string objection_to(const Layout& layout, const Model& model, int ranks) {
  const auto object = [](const char* flag, int value, const std::string& reason) {
    return fmt::format("--{} is {}, but {}", flag, value, reason);
  };
  const int stages = layout.stages;
  const int context = layout.context_parallel;
  const int experts = layout.expert_parallel;
  const int own = ranks / stages;
  const std::string divide_ranks =
      fmt::format("it must divide the {} ranks{}", own, stages > 1 ? " of a pipeline stage" : "");
  for (const auto& [flag, size] :
       {std::pair("pipeline-stages", stages), {"context-parallel", context}}) {
    if (size > 1 && model.family.architecture != Architecture::kDecoder)
      return object(flag, size, "that is only for decoder models");
  }
  bool is_recurrent = false;
  for_each_branch<DeltaNet>(model, [&](const DeltaNet& /*layer*/) { is_recurrent = true; });
  if (context > 1 && is_recurrent) {
    return object("context-parallel", context,
                  "a gated DeltaNet's state runs through the whole example; for long examples, see "
                  "--mlp-tile-tokens and --offload-activations");
  }
  if (stages > 1 && model.has_side_streams) {
    return object("pipeline-stages", stages,
                  "this model's per-layer embeddings or shared keys and values can't cross stages; "
                  "use --zero 3");
  }
  if (ranks % stages != 0)
    return object("pipeline-stages", stages, fmt::format("it must divide the {} ranks", ranks));
  if (stages == 1 && layout.chunks_per_stage > 1)
    return object("pipeline-chunks", layout.chunks_per_stage, "there is only one pipeline stage");
  if (int64_t{stages} * layout.chunks_per_stage > std::ssize(model.units)) {
    return object("pipeline-stages", stages,
                  fmt::format("the model's {} blocks, embedding and loss don't make {} chunks",
                              model.blocks(), int64_t{stages} * layout.chunks_per_stage));
  }
  const int shards = layout.shard_within > 0 ? std::min(layout.shard_within, own) : own;
  if (own % shards != 0) return object("shard-within", shards, divide_ranks);
  if (own % context != 0) return object("context-parallel", context, divide_ranks);
  if (context > 1 && context > fewest_heads(model))
    return object("context-parallel", context,
                  fmt::format("the model has only {} heads", fewest_heads(model)));
  if (experts == 1) return "";
  if (model.routers == 0) return object("expert-parallel", experts, "this model has no experts");
  if (model.experts % experts != 0)
    return object("expert-parallel", experts,
                  fmt::format("it must divide a layer's {} experts", model.experts));
  if (own % experts != 0) return object("expert-parallel", experts, divide_ranks);
  if (shards % experts == 0 || experts % shards == 0) return "";
  return object(
      "expert-parallel", experts,
      fmt::format("it must divide --shard-within's {} ranks, or be a multiple of them", shards));
}

std::vector<Layout> list_meshes(const Layout& base, const LayoutRequest& request,
                                const Model& model, const Allocation& allocation,
                                int64_t most_context) {
  // Whoever names a ZeRO stage has chosen how to spread the model.
  const bool is_open = !request.zero && request.shard_within == 0;
  Layout layout = base;
  const auto open_sizes = [&](int Layout::* axis, std::optional<int> asked, int64_t most) {
    return sizes(asked, static_cast<int>(std::min<int64_t>(most, allocation.ranks)), [&](int size) {
      Layout other = layout;
      other.*axis = size;
      return objection_to(other, model, allocation.ranks).empty();
    });
  };
  std::vector<Layout> meshes;
  for (const int stages :
       open_sizes(&Layout::stages, request.stages, is_open ? model.blocks() / 2 : 1)) {
    layout = base;
    layout.stages = stages;
    const int per_node = allocation.ranks_per_node;
    const auto contexts =
        open_sizes(&Layout::context_parallel, request.context_parallel, is_open ? most_context : 1);
    const auto experts =
        open_sizes(&Layout::expert_parallel, request.expert_parallel, model.experts);
    const bool has_room = stages > 1 && int64_t{stages} * kMostChunksTried <= model.blocks();
    for (const int chunks :
         sizes(request.chunks_per_stage, kMostChunksTried, [&](int) { return has_room; })) {
      for (const int context : extremes(contexts, per_node)) {
        for (const int owners : extremes(experts, per_node)) {
          layout.chunks_per_stage = chunks;
          layout.context_parallel = context;
          layout.expert_parallel = owners;
          if (objection_to(layout, model, allocation.ranks).empty()) meshes.push_back(layout);
        }
      }
    }
  }
  return meshes;
}

// From the end, since the loss may alone be a chunk's worth.
std::vector<size_t> cut_evenly(const std::vector<double>& unit_costs, int chunks) {
  std::vector<size_t> cuts(chunks - 1);
  double left = std::reduce(unit_costs.begin(), unit_costs.end());
  size_t start = unit_costs.size();
  for (size_t chunk = chunks - 1; chunk > 0; --chunk) {
    const double share = left / static_cast<double>(chunk + 1);
    double cost = unit_costs[--start];
    while (start > chunk && cost + unit_costs[start - 1] / 2 < share) cost += unit_costs[--start];
    cuts[chunk - 1] = start;
    left -= cost;
  }
  return cuts;
}

}  // namespace riata
