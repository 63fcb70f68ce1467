#include "engine/buffer.h"

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <algorithm>

namespace riata {

Buffer::Buffer(std::vector<Weight*> weights, const Placement& placement)
    : flat_(std::move(weights), placement) {
  const Layout& layout = placement.layout;
  const int64_t shard = flat_.shard_size();
  const int64_t held = layout.shards_weights() ? shard : flat_.whole_size();
  weights_ = layout.offloads_weights() ? flat_.link().allocate(held, layout.precision)
                                       : flat_.on_device(held, layout.precision);
  updated_ = flat_.shard_of(weights_.zero_());
  if (!layout.streams_weights()) flat_.point(&Parameter::value, weights_);
  if (!flat_.members().front()->trained) return;

  if (layout.offload == Offload::kOptimizer) {
    updated_ = flat_.link().allocate(shard, layout.precision).zero_();
  }
  const at::TensorOptions beside_updated = updated_.options().dtype(at::kFloat);
  master_ = layout.precision == at::kFloat ? updated_ : at::zeros({shard}, beside_updated);
  mean_ = at::zeros({shard}, beside_updated);
  square_ = at::zeros({shard}, beside_updated);
  gradients_.emplace(flat_);
}

void Buffer::prefetch_weights() {
  const Layout& layout = flat_.layout();
  if (!layout.streams_weights() || gathered_.defined()) return;
  gathered_ = flat_.on_device(flat_.whole_size(), layout.precision);
  flat_.point(&Parameter::value, gathered_);
  at::Tensor own = weights_;
  if (layout.offloads_weights()) {
    own = layout.shards_weights() ? flat_.shard_of(gathered_) : gathered_;
    uploading_ = flat_.link().start(own, weights_);
  } else {
    uploading_.wait();
  }
  if (!layout.shards_weights()) return;
  uploading_.then([&] { gathering_ = flat_.shards().all_gather(gathered_, own); });
}

void Buffer::bind_weights() {
  prefetch_weights();
  uploading_.wait();
  gathering_.wait();
}

void Buffer::release_weights() {
  if (!flat_.layout().streams_weights()) return;
  gathered_.reset();
  flat_.point(&Parameter::value, {});
}

void Buffer::update(const AdamWStep& step) {
  adamw({.grads = gradients().shard(),
         .master = master_,
         .mean = mean_,
         .square = square_,
         .weights = updated_,
         .decayed = flat_.decayed() - flat_.shard_start()},
        step);
  publish_weights();
}

// What goes to the device isn't waited for, so it overlaps other updates and the next forward pass.
void Buffer::publish_weights() {
  const Layout& layout = flat_.layout();
  if (trained() && layout.offload == Offload::kOptimizer) {
    uploading_ = flat_.link().start(flat_.shard_of(weights_), updated_);
  }
  if (layout.shards_weights() || flat_.shards().size() == 1) return;
  if (layout.offloads_weights()) {
    gather(flat_.shards(), weights_);
    return;
  }
  uploading_.then(
      [&] { gathering_ = flat_.shards().all_gather(weights_, flat_.shard_of(weights_)); });
}

void Buffer::gather(Collectives& group, const at::Tensor& tensor) const {
  if (group.size() == 1) return;
  const at::Tensor on_device = tensor.to(flat_.layout().device);
  group.all_gather(on_device, on_device.chunk(group.size())[group.rank()]).wait();
  group.synchronize();
  tensor.copy_(on_device);
}

std::vector<PartSlice> Buffer::slices() const {
  std::vector<PartSlice> slices;
  int64_t start = -flat_.slice_start();  // of a part, counted from the slice's
  for (const Weight* weight : flat_.members()) {
    for (const Part& part : weight->parts) {
      const int64_t end = start + c10::multiply_integers(part.shape);
      const int64_t offset = std::max<int64_t>(start, 0);
      const int64_t count = std::min(end, flat_.slice_size()) - offset;
      if (count > 0) slices.push_back({&part, offset - start, count, offset});
      start = end;
    }
    start += c10::multiply_integers(weight->shape) - weight->parameters();
  }
  return slices;
}

at::Tensor Buffer::state(State which) {
  uploading_.wait();
  gathering_.wait();
  if (which == State::kWeights) return flat_.slice_of(trained() ? master_ : updated_);
  return flat_.slice_of(which == State::kMean ? mean_ : square_);
}

void Buffer::spread_state() {
  if (trained()) {
    for (const at::Tensor& shard : {master_, mean_, square_}) gather(flat_.replicas(), shard);
    updated_.copy_(master_);
  } else {
    gather(flat_.replicas(), updated_);
  }
  publish_weights();
}

}  // namespace riata
