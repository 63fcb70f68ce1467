#include "engine/buffer.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "ops/launch.h"

namespace riata {
namespace {

// Shards start on a cache line in any type.
constexpr int64_t kShardAlignment = 64;

}  // namespace

Buffer::Buffer(std::vector<Weight*> weights, const Layout& layout, Collectives& collectives)
    : members_(std::move(weights)), layout_(layout), collectives_(&collectives) {
  std::ranges::stable_partition(members_, &Weight::decays);
  for (const Weight* weight : members_) {
    used_ += c10::multiply_integers(weight->shape);
    if (weight->decays) decayed_ = used_;
  }
  shard_size_ = round_up(divide_up(used_, collectives.size()), kShardAlignment);

  weights_ = allocate(layout.shards_weights(), layout.precision).zero_();
  if (!layout.shards_weights()) point(&Parameter::value, weights_);
  if (!trained()) return;

  const bool sharded = layout.shards_optimizer();
  if (layout.precision == at::kFloat) {
    master_ = sharded ? shard_of(weights_) : weights_;
  } else {
    master_ = allocate(sharded, at::kFloat).zero_();
  }
  mean_ = allocate(sharded, at::kFloat).zero_();
  square_ = allocate(sharded, at::kFloat).zero_();
  grads_ = allocate(layout.shards_gradients(), at::kFloat);
  if (!layout.shards_gradients()) point(&Parameter::grad, grads_);
}

at::Tensor Buffer::shard_of(const at::Tensor& flat) const {
  if (flat.numel() == shard_size_) return flat;
  return flat.narrow(0, collectives_->rank() * shard_size_, shard_size_);
}

at::Tensor Buffer::allocate(bool sharded, at::ScalarType type) const {
  return at::empty({shard_size_ * (sharded ? 1 : collectives_->size())},
                   at::TensorOptions(type).device(layout_.device));
}

void Buffer::point(at::Tensor Parameter::* member, const at::Tensor& whole) const {
  int64_t offset = 0;
  for (Weight* weight : members_) {
    const int64_t count = c10::multiply_integers(weight->shape);
    weight->*member = whole.defined() ? whole.narrow(0, offset, count).view(weight->shape) : whole;
    offset += count;
  }
}

void Buffer::prefetch_weights() {
  if (!layout_.shards_weights() || gathered_.defined()) return;
  gathered_ = allocate(/*sharded=*/false, layout_.precision);
  gathering_ = collectives_->all_gather(gathered_, weights_);
  point(&Parameter::value, gathered_);
}

void Buffer::bind_weights() {
  prefetch_weights();
  gathering_.wait();
}

void Buffer::release_weights() {
  if (!layout_.shards_weights()) return;
  gathered_.reset();
  point(&Parameter::value, {});
}

void Buffer::clear_gradients() {
  has_gradients_ = false;
  for (Weight* weight : members_) weight->fresh = true;
}

void Buffer::bind_gradients() {
  if (!layout_.shards_gradients() || unreduced_.defined()) return;
  unreduced_ = allocate(/*sharded=*/false, at::kFloat);
  point(&Parameter::grad, unreduced_);
  for (Weight* weight : members_) weight->fresh = true;
}

void Buffer::start_reduction() {
  const at::Tensor& whole = layout_.shards_gradients() ? unreduced_ : grads_;
  for (Weight* weight : members_) weight->zero_grad_if_fresh();
  whole.slice(0, used_).zero_();
  if (!layout_.shards_optimizer()) {
    reducing_ = collectives_->all_reduce(whole);
  } else {
    // The first micro-batch's sum lands where it belongs. A later one has to be added to it.
    reducing_ = collectives_->reduce_scatter(whole, shard_of(has_gradients_ ? whole : grads_));
  }
}

void Buffer::finish_reduction() {
  reducing_.wait();
  if (!layout_.shards_gradients()) return;
  if (std::exchange(has_gradients_, true)) grads_.add_(shard_of(unreduced_));
  unreduced_.reset();
  point(&Parameter::grad, {});
}

void Buffer::update(const AdamWStep& step) {
  const bool sharded = layout_.shards_optimizer();
  const int64_t first = sharded ? collectives_->rank() * shard_size_ : 0;
  adamw({.grads = sharded ? shard_of(grads_) : grads_,
         .master = master_,
         .mean = mean_,
         .square = square_,
         .weights = sharded ? shard_of(weights_) : weights_,
         .decayed = decayed_ - first},
        step);
  if (sharded) share_weights();
}

// Nothing waits here, so the transfer overlaps other updates and the next forward pass.
void Buffer::share_weights() {
  if (!layout_.shards_weights())
    gathering_ = collectives_->all_gather(weights_, shard_of(weights_));
}

std::vector<PartSlice> Buffer::slices() const {
  std::vector<PartSlice> slices;
  int64_t start = -collectives_->rank() * shard_size_;  // of a part, counted from the shard's
  for (const Weight* weight : members_) {
    for (const Part& part : weight->parts) {
      const int64_t end = start + c10::multiply_integers(part.shape);
      const int64_t offset = std::max<int64_t>(start, 0);
      const int64_t count = std::min(end, shard_size_) - offset;
      if (count > 0) slices.push_back({&part, offset - start, count, offset});
      start = end;
    }
  }
  return slices;
}

at::Tensor Buffer::state(State which) {
  gathering_.wait();
  if (which == State::kWeights) return shard_of(trained() ? master_ : weights_);
  return shard_of(which == State::kMean ? mean_ : square_);
}

void Buffer::spread_state() {
  if (trained() && !layout_.shards_optimizer()) {
    for (const at::Tensor& whole : {master_, mean_, square_}) {
      collectives_->all_gather(whole, shard_of(whole)).wait();
    }
    weights_.copy_(master_);
    return;
  }
  if (trained()) shard_of(weights_).copy_(master_);
  share_weights();
}

}  // namespace riata
