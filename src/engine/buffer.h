#pragma once

#include <array>
#include <vector>

#include "comm/collectives.h"
#include "engine/layout.h"
#include "model/model.h"
#include "ops/optimizer.h"

namespace riata {

// What a checkpoint holds of each trained element.
enum class State : uint8_t { kWeights, kMean, kSquare };
inline constexpr std::array kStates{State::kWeights, State::kMean, State::kSquare};

// The elements of a part that lie in this rank's shard of a buffer.
struct PartSlice {
  const Part* part;
  int64_t first;  // in the part
  int64_t count;
  int64_t offset;  // in the shard
};

// Weights that are used together, laid end to end so that one collective moves them all, with
// their gradients and optimiser state. Every rank has a shard: an equal share of the elements,
// which it loads and saves in any stage. The stage decides what else it keeps.
class Buffer {
 public:
  Buffer(std::vector<Weight*> weights, const Layout& layout, Collectives& collectives);

  // A frozen buffer has only weights, in the compute type.
  [[nodiscard]] bool trained() const { return members_.front()->trained; }

  // Stage 3 assembles the weights for a visit; the other stages only wait for the last update.
  void prefetch_weights();
  void bind_weights();
  void release_weights();

  // Gives the weights somewhere to put their gradients. Unless those are sharded, they add up
  // there over the micro-batches.
  void bind_gradients();
  void start_reduction();
  void finish_reduction();
  // The summed gradients of this rank's shard.
  [[nodiscard]] at::Tensor gradient_shard() const { return shard_of(grads_); }
  void update(const AdamWStep& step);

  // Forgets the gradients, for the next step.
  void clear_gradients();

  [[nodiscard]] std::vector<PartSlice> slices() const;
  // This rank's shard of a state, to read or to fill. It is fp32 unless the buffer is frozen.
  [[nodiscard]] at::Tensor state(State which);
  // Collective, once every rank has filled its shards.
  void spread_state();

 private:
  // `flat` is either a whole buffer or just the shard.
  [[nodiscard]] at::Tensor shard_of(const at::Tensor& flat) const;
  [[nodiscard]] at::Tensor allocate(bool sharded, at::ScalarType type) const;
  // Points one member of each weight into `whole`, or at nothing.
  void point(at::Tensor Parameter::* member, const at::Tensor& whole) const;
  void share_weights();

  std::vector<Weight*> members_;  // those that decay come first
  Layout layout_;
  Collectives* collectives_;
  int64_t used_ = 0;
  int64_t decayed_ = 0;
  int64_t shard_size_ = 0;

  // These last. Each is whole or a shard, by the stage.
  at::Tensor weights_, grads_, master_, mean_, square_;
  // These stand in for sharded weights and gradients while a unit needs them whole.
  at::Tensor gathered_, unreduced_;
  Transfer gathering_, reducing_;
  bool has_gradients_ = false;
};

}  // namespace riata
