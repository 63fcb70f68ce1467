#pragma once

#include <map>

#include "ops/attention_kernels.h"

namespace riata {

// What generation keeps from token to token. The prompts fill it in one ordinary pass. After that,
// each pass has one row for each live sequence. A layer with a window keeps only that many tokens,
// each in the place of the one that has left it.
class KeyValueCache {
 public:
  static constexpr int64_t kGrowth = 16;  // tokens that it makes room for at once

  // Begins such a pass. Row i stands at `positions[i]`, all below `length`, and continues the
  // sequence `parents[i]`; undefined parents mean that each row continues its own.
  void advance(const at::Tensor& parents, at::Tensor positions, int64_t length);
  [[nodiscard]] bool is_filled() const { return positions_.defined(); }
  [[nodiscard]] int64_t length() const { return length_; }

  void fill(size_t unit, const AttentionTensors& prompts, const Sequences& rows, int64_t window);
  // Adds the rows' keys and values, and lets each query attend to what is kept of its sequence.
  at::Tensor attend(size_t unit, const AttentionTensors& rows, const Attention& shape);

  // The encoder's keys and values for a unit, which never change.
  Value& of_encoder(size_t unit) { return encoders_[unit]; }

  // All that a recurrent layer keeps. The first dimension of each is the sequences.
  struct Recurrent {
    at::Tensor last_rows, states;
  };
  Recurrent& recurrent(size_t unit) { return recurrents_[unit]; }

 private:
  // By unit: [sequences, room, key heads and then value heads, head size].
  std::map<size_t, at::Tensor> stores_;
  std::map<size_t, Value> encoders_;
  std::map<size_t, Recurrent> recurrents_;
  at::Tensor positions_;
  int64_t length_ = 0;
};

}  // namespace riata
