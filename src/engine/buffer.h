#pragma once

#include "engine/program.h"
#include "ops/host_link.h"
#include "ops/optimizer.h"

namespace riata {

// The elements of a part that lie in this rank's slice of a buffer. In NF4 they are the words of
// its blocks.
struct PartSlice {
  const Part* part;
  int64_t first;  // in the part
  int64_t count;
  int64_t offset;  // in the slice
};

// The tensors of one BufferSpec on this rank. The arguments must outlive it.
class Buffer {
 public:
  Buffer(size_t index, const Placement& placement, const Mesh& mesh, const HostLink& link);

  [[nodiscard]] bool trained() const { return spec_.role.trained; }
  // False for the last stage's copy of a tied matrix, which is neither measured nor saved.
  [[nodiscard]] bool is_original() const {
    return place_.stage_of(spec_.users.front()) == place_.stage;
  }
  // Only an update reads `step`.
  void run(const Instruction& instruction, const AdamWStep& step);
  // The next writer of each gradient overwrites it.
  void forget_gradients() const;
  // Of this rank's slice of the gradient, on the device, as of the last kNorm.
  [[nodiscard]] const at::Tensor& square_sum() const { return square_sum_; }

  [[nodiscard]] std::vector<PartSlice> slices() const;
  // This rank's slice of a state, to read or to fill. It is fp32 unless the buffer is frozen.
  [[nodiscard]] at::Tensor state(State which);
  // Collective, once every rank has filled its slices: completes the shards.
  void join_slices();

 private:
  // A slot's tensor, and what is on its way into it.
  struct Held {
    at::Tensor tensor;
    Copy copy;
    Transfer transfer;

    void wait() {
      copy.wait();
      transfer.wait();
    }
  };

  Held& held(Slot slot) { return slots_.at(static_cast<size_t>(slot)); }
  // This rank's part, whether the slot holds the whole or only that.
  at::Tensor shard(Slot slot);
  at::Tensor slice(Slot slot);
  [[nodiscard]] Slot slot_of(State state) const;
  void acquire(Slot slot);
  // Also points the weights into it, if units read or write the slot.
  void hold(Slot slot, const at::Tensor& tensor);

  size_t index_;
  const Placement& place_;
  const BufferSpec& spec_ = place_.buffers.specs[index_];
  const Mesh& mesh_;
  const HostLink& link_;
  int owners_ = place_.owners(index_);
  int64_t shard_size_ = place_.shard_size(index_);
  int64_t slice_size_ = place_.slice_size(index_);
  int64_t shard_start_ = mesh_[spec_.role.split].rank() * shard_size_;
  int64_t slice_start_ = mesh_[spec_.role.copied].rank() * slice_size_;  // in the shard
  std::array<Held, kSlotNames.size()> slots_;
  at::Tensor square_sum_;
};

}  // namespace riata
