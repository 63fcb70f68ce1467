// The ranks, arranged along named axes.
#pragma once

#include <algorithm>
#include <array>

#include "comm/collectives.h"

namespace riata {

// A pipeline stage's ranks are arranged three times over: for dense weights, for experts, and for
// the parts of a long example. Neighbours along `shard`, `expert` and `context` are the likeliest
// to share a node.
enum class MeshAxis : uint8_t {
  kPipeline,
  kReplicate,
  kShard,
  kExpertReplicate,
  kExpertShard,
  kExpert,
  kContext
};
inline constexpr std::array kMeshAxes{
    MeshAxis::kPipeline,    MeshAxis::kReplicate, MeshAxis::kShard,  MeshAxis::kExpertReplicate,
    MeshAxis::kExpertShard, MeshAxis::kExpert,    MeshAxis::kContext};
inline constexpr std::array kMeshAxisNames{
    "pipeline", "replicate", "shard", "expert_replicate", "expert_shard", "expert", "context"};

// A rank's place counts from 0, node by node.
struct MeshShape {
  int ranks = 1;
  int shards = 1;
  int experts = 1;  // the ranks that divide them. This or `shards` is a multiple of the other.
  int stages = 1;
  int context = 1;

  bool operator==(const MeshShape&) const = default;

  // A batch is shared out among groups of ranks, whose members all read the same examples.
  [[nodiscard]] int batch_shares() const { return ranks / stages / context; }
  [[nodiscard]] int batch_share(int place) const { return place / context % batch_shares(); }

  // How far apart the places of neighbours along the axis are.
  [[nodiscard]] int stride(MeshAxis axis) const { return bounds(axis).first; }
  [[nodiscard]] int size(MeshAxis axis) const { return bounds(axis).second / stride(axis); }
  [[nodiscard]] int coordinate(int place, MeshAxis axis) const {
    return place / stride(axis) % size(axis);
  }
  // The first of the places that differ from this one only along the axis.
  [[nodiscard]] int group(int place, MeshAxis axis) const {
    return place - coordinate(place, axis) * stride(axis);
  }
  // The stride, and the places that a group spans. Axes with the same have the same groups.
  [[nodiscard]] std::pair<int, int> bounds(MeshAxis axis) const {
    const int stage = ranks / stages;
    const int one_copy = std::max(shards, experts);
    const std::array<std::pair<int, int>, kMeshAxes.size()> all{{{stage, ranks},
                                                                 {shards, stage},
                                                                 {1, shards},
                                                                 {one_copy, stage},
                                                                 {experts, one_copy},
                                                                 {1, experts},
                                                                 {1, context}}};
    return all.at(static_cast<size_t>(axis));
  }
};

// This rank's collectives along each axis. By default it is alone.
struct Mesh {
  Mesh() { groups.fill(make_alone()); }

  MeshShape shape;
  int place = 0;
  std::array<std::shared_ptr<Collectives>, kMeshAxes.size()> groups;

  Collectives& operator[](MeshAxis axis) const { return *groups.at(static_cast<size_t>(axis)); }
};

}  // namespace riata
