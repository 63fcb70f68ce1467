#include "engine/placement.h"

#include <c10/util/accumulate.h>

#include <map>
#include <set>

namespace riata {

BufferMap::BufferMap(const Model& model) : of_unit(model.units.size()) {
  std::map<const Weight*, std::vector<size_t>> users;
  for (size_t unit = 0; unit < model.units.size(); ++unit) {
    for (const Weight* weight : model.units[unit].weights) users[weight].push_back(unit);
  }
  std::map<std::pair<std::vector<size_t>, Role>, size_t> buffer_for;
  for (const auto& weight : model.weights) {
    Role role = weight->by_expert
                    ? Role{weight->trained, MeshAxis::kExpertShard, MeshAxis::kExpertReplicate}
                    : Role{weight->trained};
    role.is_nf4 = weight->is_nf4();
    const auto [entry, is_new] =
        buffer_for.emplace(std::pair(users[weight.get()], role), specs.size());
    if (is_new) specs.push_back({.role = role, .users = users[weight.get()]});
    specs[entry->second].members.push_back(weight.get());
  }
  for (size_t buffer = 0; BufferSpec& spec : specs) {
    for (const size_t unit : spec.users) {
      of_unit[unit].push_back(buffer);
      spec.name += (spec.name.empty() ? "" : "+") + model.units[unit].name;
    }
    if (spec.role.by_expert()) spec.name += " experts";
    if (!spec.role.trained) spec.name += spec.role.is_nf4 ? " in NF4" : " frozen";
    std::ranges::stable_partition(spec.members, &Weight::decays);
    for (const Weight* weight : spec.members) {
      spec.elements += weight->held(c10::multiply_integers(weight->shape));
      if (weight->decays) spec.decayed = spec.elements;
    }
    ++buffer;
  }
}

size_t Placement::first_unit(int chunk) const {
  if (chunk == 0) return 0;
  return chunk > std::ssize(layout.cuts) ? model.units.size() : layout.cuts[chunk - 1];
}

int Placement::chunk_of(size_t unit) const {
  return static_cast<int>(std::ranges::upper_bound(layout.cuts, unit) - layout.cuts.begin());
}

std::optional<std::pair<size_t, size_t>> Placement::users_here(size_t buffer) const {
  std::optional<std::pair<size_t, size_t>> ends;
  for (const size_t unit : buffers.specs[buffer].users) {
    if (stage_of(unit) == stage) ends = {ends ? ends->first : unit, unit};
  }
  return ends;
}

std::optional<int> Placement::twin_stage(size_t buffer) const {
  for (const size_t unit : buffers.specs[buffer].users) {
    if (stage_of(unit) != stage) return stage_of(unit);
  }
  return std::nullopt;
}

std::vector<int64_t> Placement::shape_of(const Weight& weight) const {
  std::vector<int64_t> shape = weight.shape;
  if (weight.by_expert) shape[0] /= mesh.experts;
  return shape;
}

int64_t Placement::slice_size(size_t buffer) const {
  constexpr int64_t kAlignment = 64;  // so that slices start on a cache line in any type
  const BufferSpec& spec = buffers.specs[buffer];
  const int slices = mesh.size(spec.role.split) * mesh.size(spec.role.copied);
  return round_up(divide_up(spec.elements / owners(buffer), slices), kAlignment);
}

int64_t Placement::shard_size(size_t buffer) const {
  return slice_size(buffer) * mesh.size(buffers.specs[buffer].role.copied);
}

Storage Placement::storage(size_t buffer, Slot slot) const {
  const int64_t shard = shard_size(buffer);
  const int64_t whole = shard * mesh.size(buffers.specs[buffer].role.split);
  const at::ScalarType type = buffers.specs[buffer].role.is_nf4 ? at::kFloat : layout.precision;
  switch (slot) {
    case Slot::kWeights:
      return {layout.shards_weights() ? shard : whole, type, layout.offloads_weights()};
    case Slot::kHostWeights:
      return {shard, layout.precision, true};
    case Slot::kGathered:
      return {whole, type, false};
    case Slot::kGrads:
      return {whole, at::kFloat, false};
    default:
      return {shard, at::kFloat, layout.offloads_optimizer() && slot <= Slot::kGradShard};
  }
}

std::vector<Slot> Placement::lasting(size_t buffer) const {
  if (!users_here(buffer)) return {};
  if (!buffers.specs[buffer].role.trained) return {Slot::kWeights};
  std::set slots{Slot::kWeights, updated(), master(), Slot::kMean, Slot::kSquare, summed()};
  if (!layout.shards_gradients()) slots.insert(Slot::kGrads);
  return {slots.begin(), slots.end()};
}

}  // namespace riata
