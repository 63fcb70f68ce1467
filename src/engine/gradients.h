#pragma once

#include "engine/flat.h"

namespace riata {

// The fp32 gradients of one buffer, from the backward pass to the update. Their sum over the ranks
// takes up to three legs: a reduce-scatter in the row, an all-reduce in the column after the last
// micro-batch, and a copy to the host if the optimiser is there.
class Gradients {
 public:
  explicit Gradients(const Flat& flat);

  // Forgets them, for the next step.
  void clear();
  // Gives the weights somewhere to put them. Unless they are sharded, they add up there over the
  // micro-batches.
  void bind();

  void start_sum(bool last_micro_batch);
  // Waits for the present leg and starts the next.
  void advance();
  [[nodiscard]] bool in_flight() const { return leg_ != Leg::kNone; }
  // Whether the present leg holds memory or another leg up, so that it shouldn't be left for long.
  [[nodiscard]] bool is_urgent() const;

  // After a step's last sum: this rank's shard, where the optimiser is, and on the device the sum
  // of the squares of its slice.
  [[nodiscard]] at::Tensor shard() const;
  [[nodiscard]] const at::Tensor& square_sum() const { return square_sum_; }

 private:
  enum class Leg : uint8_t { kNone, kInRow, kInColumn, kToHost };

  [[nodiscard]] bool has_column() const { return is_last_ && flat_->replicas().size() > 1; }
  void end_row();
  void end_sum();

  const Flat* flat_;
  at::Tensor whole_;  // lasts unless gradients are sharded
  at::Tensor kept_;   // the shard, if gradients are sharded or offloaded
  // While a sum is in flight: its shard, and that of the earlier micro-batches, on the device.
  at::Tensor sum_, earlier_;
  at::Tensor square_sum_;
  Transfer transfer_;
  Copy copy_;
  Leg leg_ = Leg::kNone;
  bool is_last_ = false;
  bool has_earlier_ = false;
};

}  // namespace riata
