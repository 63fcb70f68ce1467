#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/kernels/dropout.h"
#include "ops/tape.h"

namespace riata {

// How the rows of a tensor divide into examples, which lie end to end with no padding.
struct Sequences {
  std::vector<int64_t> offsets{0};
  int64_t longest = 0;
  uint64_t key = 0;  // seeds what can't be keyed by token

  at::Tensor device_offsets;  // int32, as FlashAttention takes them
  // For each row:
  at::Tensor example;
  at::Tensor position;
  at::Tensor token_keys;

  [[nodiscard]] int64_t count() const { return std::ssize(offsets) - 1; }
  [[nodiscard]] int64_t rows() const { return offsets.back(); }
  [[nodiscard]] int64_t length(int64_t i) const { return offsets[i + 1] - offsets[i]; }
  // Those rows, as one run. It is of no use to attention.
  [[nodiscard]] Sequences slice(int64_t first, int64_t end) const;
  [[nodiscard]] Sequences to(at::Device device) const;
};

// On the host, and pinned if `device` is a GPU. `keys` has a random key for each example.
Sequences make_sequences(const std::vector<int64_t>& lengths, const std::vector<uint64_t>& keys,
                         at::Device device);
template <typename T>
at::Tensor host_tensor(const std::vector<T>& values, at::Device device) {
  at::Tensor tensor = at::empty({std::ssize(values)},
                                at::TensorOptions().dtype<T>().pinned_memory(device.is_cuda()));
  std::ranges::copy(values, tensor.data_ptr<T>());
  return tensor;
}
// The host doesn't wait. LibTorch holds on to pinned memory until the copy has ended.
at::Tensor upload(const at::Tensor& tensor, at::Device device);

// One use of dropout.
struct Dropout {
  double rate = 0;
  uint64_t site = 0;
  at::Tensor token_keys;

  [[nodiscard]] kernels::Dropout for_kernel() const;
};

class Collectives;
class KeyValueCache;

// What the expert layers of a micro-batch share. Any of it may be missing.
struct Routing {
  Collectives* ranks = nullptr;  // that divide the experts
  // [2, layers, experts], in fp64: the tokens that each expert got, and their summed probabilities.
  at::Tensor tally;
  // The balancing loss's gradient by a token's probability of each expert, as of the backward pass.
  at::Tensor balancing_grad;
  int64_t real_rows = INT64_MAX;  // later ones are filler, and count for neither
};

// How ranks divide the rows of a micro-batch, in runs of about one length.
struct RowSplit {
  Sequences whole;  // empty if there is only one part
  int parts = 1;
  int own = 0;
  Collectives* ranks = nullptr;  // null without data

  [[nodiscard]] int64_t first_row(int part) const { return whole.rows() * part / parts; }
  [[nodiscard]] int64_t rows_of(int part) const { return first_row(part + 1) - first_row(part); }
};

// What all units share of a micro-batch.
struct Shared {
  KeyValueCache* cache = nullptr;  // null unless generating
  Routing routing;
  RowSplit split;
  int64_t tile_rows = 0;  // that a feed-forward takes at once; 0 for all
};

// What the operations of one unit share.
class Context {
 public:
  // Without a tape there is no backward pass and no dropout. `shared` must outlive the tape.
  Context(Tape* tape, size_t unit, const Shared* shared = nullptr);

  // Whether this unit's projections should round their factors to 8 bits.
  bool fp8 = false;
  // If set, attention leaves its results here, and takes them when the unit runs again.
  std::vector<at::Tensor>* kept_attention = nullptr;

  [[nodiscard]] bool training() const { return tape_ != nullptr; }
  [[nodiscard]] Tape* tape() const { return tape_; }
  [[nodiscard]] size_t unit() const { return unit_; }
  [[nodiscard]] const Shared& shared() const { return *shared_; }
  [[nodiscard]] KeyValueCache* cache() const { return shared_->cache; }
  // A copy that records there, if this one records at all.
  [[nodiscard]] Context with_tape(Tape* tape) const;

  [[nodiscard]] Value result(at::Tensor data, bool depends_on_trained) const {
    return {std::move(data), Gradient::wanted_if(training() && depends_on_trained)};
  }

  // `rule` gets the gradient of `out`, if that is wanted and some reader has given one.
  void on_backward(const Value& out, std::function<void(const at::Tensor&)> rule) const;
  void record(std::function<void()> rule) const { tape_->record(std::move(rule)); }

  // Each call is another site, so running a unit again gives the same masks.
  Dropout dropout(double rate, const Sequences& sequences);

 private:
  Tape* tape_;
  size_t unit_;
  const Shared* shared_;
  int sites_ = 0;
};

}  // namespace riata
