#include "engine/engine.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cmath>

namespace riata {

Engine::Engine(Model& model, const Layout& layout, Collectives& collectives)
    : model_(&model), layout_(layout), collectives_(&collectives) {
  const BufferPlan plan = plan_buffers(model);
  buffers_.reserve(plan.members.size());
  for (const auto& members : plan.members) buffers_.emplace_back(members, layout, collectives);
  for (Buffer& buffer : buffers_) (buffer.trained() ? trained_ : frozen_).push_back(&buffer);
  training_visits_ = plan_visits(model, plan, /*backward=*/true);
  forward_visits_ = plan_visits(model, plan, /*backward=*/false);
}

Engine::Totals Engine::compute_gradients(std::span<const Batch> micro_batches, double grad_scale) {
  for (Buffer* buffer : trained_) buffer->clear_gradients();
  const at::Tensor loss = walk(training_visits_, micro_batches, grad_scale);
  // Shards don't overlap and a tied matrix has one buffer, so each element counts once.
  std::vector<at::Tensor> shards;
  shards.reserve(trained_.size());
  for (const Buffer* buffer : trained_) shards.push_back(buffer->gradient_shard());
  const std::vector<double> sums = sum_over_ranks({loss, sum_of_squares(shards)});
  return {sums[0], std::sqrt(sums[1])};
}

void Engine::update(const AdamWStep& step) {
  for (Buffer* buffer : trained_) buffer->update(step);
}

double Engine::compute_loss(std::span<const Batch> micro_batches) {
  return sum_over_ranks({walk(forward_visits_, micro_batches, 0)})[0];
}

at::Tensor Engine::walk(const std::vector<Visit>& visits, std::span<const Batch> micro_batches,
                        double grad_scale) {
  const bool training = visits.back().backward;
  at::Tensor loss = at::zeros({}, at::TensorOptions(at::kDouble).device(layout_.device));
  for (const Batch& on_host : micro_batches) {
    const Batch batch = on_host.to(layout_.device);
    const bool is_last = &on_host == &micro_batches.back();
    std::vector<Tape> tapes(model_->units.size());
    Activations flow{.grad_scale = grad_scale};
    for (const Visit& visit : visits) {
      const Visit* next_micro_batch = is_last ? nullptr : &visits.front();
      prepare(visit, &visit == &visits.back() ? next_micro_batch : &visit + 1);
      // A rank with nothing to compute still joins every collective.
      if (visit.forward && !batch.empty()) {
        Context context(training ? &tapes[visit.unit] : nullptr, visit.unit);
        model_->units[visit.unit].forward(context, batch, flow);
      }
      if (visit.backward) tapes[visit.unit].run_backward();
      conclude(visit, is_last);
    }
    if (flow.loss.defined()) loss.add_(flow.loss);
  }
  finish_reductions();
  return loss;
}

void Engine::prepare(const Visit& visit, const Visit* next) {
  for (const size_t buffer : visit.reads) buffers_[buffer].prefetch_weights();
  // Asking before waiting keeps the link busy, and lets a GPU's transfer start a unit early.
  if (next != nullptr) {
    for (const size_t buffer : next->reads) buffers_[buffer].prefetch_weights();
  }
  for (const size_t buffer : visit.reads) buffers_[buffer].bind_weights();
  // The micro-batch before has had the whole forward pass to send its last gradients.
  if (visit.forward && visit.backward) finish_reductions();
  for (const size_t buffer : visit.writes) buffers_[buffer].bind_gradients();
}

void Engine::conclude(const Visit& visit, bool last_micro_batch) {
  for (const size_t buffer : visit.releases) buffers_[buffer].release_weights();
  if (!visit.backward || !(layout_.shards_gradients() || last_micro_batch)) return;
  // A sharded gradient is whole until its transfer ends, so a transfer overlaps just one visit.
  if (layout_.shards_gradients()) finish_reductions();
  for (const size_t buffer : visit.reduces) {
    buffers_[buffer].start_reduction();
    reducing_.push_back(buffer);
  }
}

void Engine::finish_reductions() {
  for (const size_t buffer : std::exchange(reducing_, {})) buffers_[buffer].finish_reduction();
}

std::vector<double> Engine::sum_over_ranks(const std::vector<at::Tensor>& scalars) {
  const at::Tensor sums = at::stack(scalars);
  collectives_->all_reduce(sums).wait();
  // A non-blocking copy from a GPU goes to pinned memory, and the wait watches for failed peers.
  const at::Tensor on_host = sums.to(at::kCPU, at::kDouble, /*non_blocking=*/true);
  collectives_->synchronize();
  return {on_host.data_ptr<double>(), on_host.data_ptr<double>() + on_host.numel()};
}

}  // namespace riata
