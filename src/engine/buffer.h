#pragma once

#include <array>
#include <optional>
#include <vector>

#include "engine/gradients.h"
#include "ops/optimizer.h"

namespace riata {

// What a checkpoint holds of each trained element.
enum class State : uint8_t { kWeights, kMean, kSquare };
inline constexpr std::array kStates{State::kWeights, State::kMean, State::kSquare};

// The elements of a part that lie in this rank's slice of a buffer.
struct PartSlice {
  const Part* part;
  int64_t first;  // in the part
  int64_t count;
  int64_t offset;  // in the slice
};

// Weights that are used together, with their gradients and optimiser state.
class Buffer {
 public:
  Buffer(std::vector<Weight*> weights, const Placement& placement);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  // A frozen buffer has only weights, in the compute type.
  [[nodiscard]] bool trained() const { return gradients_.has_value(); }

  // Weights that are sharded or on the host are assembled for a visit. Others only wait for the
  // last update.
  void prefetch_weights();
  void bind_weights();
  void release_weights();

  [[nodiscard]] Gradients& gradients() { return gradients_.value(); }
  void update(const AdamWStep& step);

  [[nodiscard]] std::vector<PartSlice> slices() const;
  // This rank's slice of a state, to read or to fill. It is fp32 unless the buffer is frozen.
  [[nodiscard]] at::Tensor state(State which);
  // Collective, once every rank has filled its slices.
  void spread_state();

 private:
  // From this rank's shard, in `updated_`, to wherever weights are kept.
  void publish_weights();
  // Fills `tensor`, which may be on the host, from each rank's `own` part of it.
  void gather(Collectives& group, const at::Tensor& tensor) const;

  Flat flat_;
  std::optional<Gradients> gradients_;

  // These last. The weights are whole or a shard, and the others shards.
  at::Tensor weights_, master_, mean_, square_;
  // Where the update leaves its weights, in the compute type: in `weights_`, unless those are on
  // the device and the optimiser isn't. In fp32 it is also `master_`.
  at::Tensor updated_;
  at::Tensor gathered_;  // stands in for the weights while a unit reads them
  Transfer gathering_;
  Copy uploading_;
};

}  // namespace riata
