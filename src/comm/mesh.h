// The ranks, arranged along named axes.
#pragma once

#include <array>
#include <functional>
#include <numeric>

#include "comm/collectives.h"

namespace riata {

// Outermost first, so neighbours along the last are the likeliest to share a node.
enum class MeshAxis : uint8_t { kReplicate, kShard };
inline constexpr std::array kMeshAxes{MeshAxis::kReplicate, MeshAxis::kShard};
inline constexpr std::array kMeshAxisNames{"replicate", "shard"};

// A rank's place counts from 0, node by node.
struct MeshShape {
  std::array<int, kMeshAxes.size()> sizes{1, 1};

  [[nodiscard]] int size(MeshAxis axis) const { return sizes.at(static_cast<size_t>(axis)); }
  [[nodiscard]] int ranks() const { return stride(kMeshAxes[0]) * sizes[0]; }
  // How far apart the places of neighbours along the axis are.
  [[nodiscard]] int stride(MeshAxis axis) const {
    return std::reduce(sizes.begin() + static_cast<int>(axis) + 1, sizes.end(), 1,
                       std::multiplies());
  }
  [[nodiscard]] int coordinate(int place, MeshAxis axis) const {
    return place / stride(axis) % size(axis);
  }
  // The first of the places that differ from this one only along the axis.
  [[nodiscard]] int group(int place, MeshAxis axis) const {
    return place - coordinate(place, axis) * stride(axis);
  }
};

// This rank's collectives along each axis. By default it is alone.
struct Mesh {
  std::array<std::unique_ptr<Collectives>, kMeshAxes.size()> groups{make_alone(), make_alone()};

  Collectives& operator[](MeshAxis axis) const { return *groups.at(static_cast<size_t>(axis)); }
  [[nodiscard]] MeshShape shape() const { return {{groups[0]->size(), groups[1]->size()}}; }
};

}  // namespace riata
