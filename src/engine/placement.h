// Which tensors a rank holds of each weight, how large, and where. The engine allocates by these
// rules, and the layout search counts by them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "comm/mesh.h"
#include "engine/layout.h"
#include "model/model.h"

namespace riata {

// A weight's state is cut into a shard for each rank along one axis, and copied along another.
// Gradients are summed over both.
struct Role {
  bool trained = true;
  MeshAxis split = MeshAxis::kShard;
  MeshAxis copied = MeshAxis::kReplicate;
  bool is_nf4 = false;

  // Its first dimension is then divided along the axis `expert` before all that.
  [[nodiscard]] bool by_expert() const { return split == MeshAxis::kExpertShard; }
  auto operator<=>(const Role&) const = default;
};

// Weights of one role that the same units use lie end to end, so that one collective moves them
// all. A tied matrix so has a buffer of its own.
struct BufferSpec {
  std::string name;
  Role role;
  std::vector<size_t> users;     // units, in order
  std::vector<Weight*> members;  // those that decay come first
  int64_t elements = 0;          // of all experts
  int64_t decayed = 0;
};

struct BufferMap {
  explicit BufferMap(const Model& model);

  std::vector<BufferSpec> specs;
  std::vector<std::vector<size_t>> of_unit;
};

// A buffer's tensors.
enum class Slot : uint8_t {
  kWeights,      // in the compute type
  kHostWeights,  // the shard that an offloaded update writes, while kWeights is on the device
  kMaster,
  kMean,
  kSquare,
  kGrads,
  kGradShard,  // summed over the ranks
  // These never last beyond the instruction that releases them.
  kGathered,  // whole weights, on the device
  kSum,       // a gradient's shard on its way to the host
  kEarlier,   // that of the earlier micro-batches, back from there
  kTwin,      // that of a tied matrix, from the pipeline's other end
};
inline constexpr std::array kSlotNames{"weights", "host_weights", "master",     "mean",
                                       "square",  "grads",        "grad_shard", "gathered",
                                       "sum",     "earlier",      "twin"};

// What AdamW keeps of each trained element, in fp32, and so what a checkpoint holds.
enum class State : uint8_t { kWeights, kMean, kSquare };
inline constexpr std::array kStates{State::kWeights, State::kMean, State::kSquare};
inline constexpr double kStateBytes = kStates.size() * sizeof(float);

struct Storage {
  int64_t elements;
  at::ScalarType type;
  bool on_host;

  [[nodiscard]] double bytes() const {
    return static_cast<double>(elements * c10::elementSize(type));
  }
};

// The model and its map must outlive it.
struct Placement {
  const Model& model;
  const BufferMap& buffers;
  Layout layout;
  MeshShape mesh;
  int stage = 0;

  // For the chunk past the last, the number of units.
  [[nodiscard]] size_t first_unit(int chunk) const;
  [[nodiscard]] int chunk_of(size_t unit) const;
  [[nodiscard]] int stage_of(size_t unit) const { return chunk_of(unit) % layout.stages; }
  // The buffer's first and last user on this stage, unless it has none.
  [[nodiscard]] std::optional<std::pair<size_t, size_t>> users_here(size_t buffer) const;
  // The other stage that holds the buffer, if one does. The earlier of the two saves it.
  [[nodiscard]] std::optional<int> twin_stage(size_t buffer) const;

  // The ranks among which the buffer's experts are divided, if it has any.
  [[nodiscard]] int owners(size_t buffer) const {
    return buffers.specs[buffer].role.by_expert() ? mesh.experts : 1;
  }
  // As a unit on this rank sees it.
  [[nodiscard]] std::vector<int64_t> shape_of(const Weight& weight) const;
  // In elements, with padding. A shard has a slice for each of its copies, which that rank alone
  // loads, saves and measures.
  [[nodiscard]] int64_t slice_size(size_t buffer) const;
  [[nodiscard]] int64_t shard_size(size_t buffer) const;
  [[nodiscard]] Storage storage(size_t buffer, Slot slot) const;
  // The slots that a buffer holds from step to step; none if it is another stage's.
  [[nodiscard]] std::vector<Slot> lasting(size_t buffer) const;

  // Which slot serves as the weights that a unit reads, as those that an update writes, as their
  // fp32 original, and as the gradient that the update reads.
  [[nodiscard]] Slot readable() const {
    return layout.streams_weights() ? Slot::kGathered : Slot::kWeights;
  }
  [[nodiscard]] Slot updated() const {
    return layout.offload == Offload::kOptimizer ? Slot::kHostWeights : Slot::kWeights;
  }
  [[nodiscard]] Slot master() const {
    return layout.precision == at::kFloat ? updated() : Slot::kMaster;
  }
  [[nodiscard]] Slot summed() const {
    return layout.shards_gradients() || layout.offloads_optimizer() ? Slot::kGradShard
                                                                    : Slot::kGrads;
  }
};

}  // namespace riata
