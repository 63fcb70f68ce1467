#include "engine/gradients.h"

#include "ops/optimizer.h"

namespace riata {

Gradients::Gradients(const Flat& flat) : flat_(&flat) {
  const Layout& layout = flat.layout();
  if (layout.offloads_optimizer()) {
    kept_ = flat.link().allocate(flat.shard_size(), at::kFloat);
  } else if (layout.shards_gradients()) {
    kept_ = flat.on_device(flat.shard_size(), at::kFloat);
  }
  if (!layout.shards_gradients()) bind();
}

void Gradients::clear() {
  has_earlier_ = false;
  for (Weight* weight : flat_->members()) weight->fresh = true;
}

void Gradients::bind() {
  if (whole_.defined()) return;
  whole_ = flat_->on_device(flat_->whole_size(), at::kFloat);
  flat_->point(&Parameter::grad, whole_);
  for (Weight* weight : flat_->members()) weight->fresh = true;
}

void Gradients::start_sum(bool last_micro_batch) {
  is_last_ = last_micro_batch;
  for (Weight* weight : flat_->members()) weight->zero_grad_if_fresh();
  whole_.slice(0, flat_->used()).zero_();

  sum_ = flat_->shard_of(whole_);
  if (flat_->layout().shards_gradients() && flat_->layout().offloads_optimizer()) {
    // Memory of its own lets the whole go while the sum is on its way to the host.
    sum_ = flat_->on_device(flat_->shard_size(), at::kFloat);
    if (has_earlier_) {
      earlier_ = flat_->on_device(flat_->shard_size(), at::kFloat);
      copy_ = flat_->link().start(earlier_, kept_);
    }
  } else if (flat_->layout().shards_gradients() && !has_earlier_) {
    sum_ = kept_;
  }
  transfer_ = flat_->shards().reduce_scatter(whole_, sum_);
  leg_ = Leg::kInRow;
  if (flat_->shards().size() == 1) advance();
}

void Gradients::advance() {
  transfer_.wait();
  copy_.wait();
  if (leg_ == Leg::kInRow) end_row();
  if (leg_ == Leg::kInRow && has_column()) {
    transfer_ = flat_->replicas().all_reduce(sum_);
    leg_ = Leg::kInColumn;
  } else if (leg_ == Leg::kInRow || leg_ == Leg::kInColumn) {
    end_sum();
  } else {
    leg_ = Leg::kNone;
  }
}

void Gradients::end_row() {
  if (!flat_->layout().shards_gradients()) return;
  if (std::exchange(has_earlier_, true)) {
    sum_ = (earlier_.defined() ? std::exchange(earlier_, {}) : kept_).add_(sum_);
  }
  whole_.reset();
  flat_->point(&Parameter::grad, {});
}

void Gradients::end_sum() {
  // Slices don't overlap and a tied matrix has one buffer, so each element counts once.
  if (is_last_) square_sum_ = sum_of_squares({flat_->slice_of(sum_)});
  const bool offloads = flat_->layout().offloads_optimizer();
  if (offloads) copy_ = flat_->link().start(kept_, sum_);
  sum_.reset();
  leg_ = offloads ? Leg::kToHost : Leg::kNone;
}

bool Gradients::is_urgent() const {
  const Layout& layout = flat_->layout();
  return layout.offloads_optimizer() ||
         (leg_ == Leg::kInRow && (layout.shards_gradients() || has_column()));
}

at::Tensor Gradients::shard() const { return kept_.defined() ? kept_ : flat_->shard_of(whole_); }

}  // namespace riata
