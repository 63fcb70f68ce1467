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
};

// What the operations of one unit share.
class Context {
 public:
  // Without a tape there is no backward pass and no dropout.
  Context(Tape* tape, size_t unit, KeyValueCache* cache = nullptr, bool fp8 = false,
          const Routing* routing = nullptr)
      : tape_(tape), unit_(unit), cache_(cache), fp8_(fp8), routing_(routing) {}

  [[nodiscard]] bool training() const { return tape_ != nullptr; }
  [[nodiscard]] size_t unit() const { return unit_; }
  // Null unless generating.
  [[nodiscard]] KeyValueCache* cache() const { return cache_; }
  // Whether this unit's projections should round their factors to 8 bits.
  [[nodiscard]] bool fp8() const { return fp8_; }
  // It outlives the tape. Null stands for an empty one.
  [[nodiscard]] const Routing* routing() const { return routing_; }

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
  KeyValueCache* cache_;
  bool fp8_;
  const Routing* routing_;
  int sites_ = 0;
};

}  // namespace riata
