#include "engine/engine.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "cluster/progress.h"
#include "ops/key_value_cache.h"

namespace riata {

// The arithmetic of one micro-batch, and what its backward pass needs of its forward pass.
class Engine::Pass {
 public:
  Pass(const Model& model, const Batch& batch, bool training, bool fp8,
       KeyValueCache* cache = nullptr)
      : model_(&model),
        batch_(&batch),
        cache_(cache),
        fp8_(training && fp8),
        kept_(training ? model.units.size() : 0) {}

  Activations flow;

  void run(const Visit& visit) {
    // A rank with nothing to compute still joins every collective.
    if (batch_->empty()) return;
    if (visit.forward) forward(visit);
    if (visit.backward) backward(visit);
  }

 private:
  struct Kept {
    Tape tape;
    // A recomputed block keeps these instead.
    Activations input;
    Gradient output_grad;
  };

  [[nodiscard]] Context context_of(const Visit& visit, Tape* tape) const {
    return {tape, visit.unit, cache_, fp8_ && model_->units[visit.unit].block != nullptr};
  }

  void forward(const Visit& visit) {
    const Unit& unit = model_->units[visit.unit];
    const Span span(Work::kForward, unit.name);
    Kept* kept = kept_.empty() ? nullptr : &kept_[visit.unit];
    if (visit.recomputed) kept->input = flow;
    Context context = context_of(visit, kept != nullptr ? &kept->tape : nullptr);
    unit.forward(context, *batch_, flow);
    if (!visit.recomputed) return;
    kept->tape = {};
    kept->output_grad = flow.hidden.grad;
  }

  void backward(const Visit& visit) {
    const Unit& unit = model_->units[visit.unit];
    const Span span(Work::kBackward, unit.name);
    Kept& kept = kept_[visit.unit];
    if (visit.recomputed) {
      Activations again = std::exchange(kept.input, {});
      Context context = context_of(visit, &kept.tape);
      unit.forward(context, *batch_, again);
      again.hidden.grad.add(kept.output_grad.take());
    }
    kept.tape.run_backward();
  }

  const Model* model_;
  const Batch* batch_;
  KeyValueCache* cache_;
  bool fp8_;                // never in evaluation, which so scores the model as it is exported
  std::vector<Kept> kept_;  // for each unit, in training
};

Engine::Engine(Model& model, const Layout& layout, Grid grid)
    : model_(&model), placement_{layout, std::move(grid)} {
  const BufferPlan plan = plan_buffers(model);
  for (const auto& members : plan.members) {
    Buffer& buffer = buffers_.emplace_back(members, placement_);
    (buffer.trained() ? trained_ : frozen_).push_back(&buffer);
  }
  training_visits_ = plan_visits(model, plan, /*backward=*/true, layout);
  forward_visits_ = plan_visits(model, plan, /*backward=*/false, layout);
}

Engine::Totals Engine::compute_gradients(std::span<const Batch> micro_batches, double grad_scale) {
  for (Buffer* buffer : trained_) buffer->gradients().clear();
  const at::Tensor loss = walk(training_visits_, micro_batches, grad_scale);
  std::vector<at::Tensor> squares;
  squares.reserve(trained_.size());
  for (Buffer* buffer : trained_) squares.push_back(buffer->gradients().square_sum());
  const std::vector<double> sums = sum_over_ranks({loss, at::stack(squares).sum()});
  return {sums[0], std::sqrt(sums[1])};
}

void Engine::update(const AdamWStep& step) {
  for (Buffer* buffer : trained_) buffer->update(step);
}

double Engine::compute_loss(std::span<const Batch> micro_batches) {
  return sum_over_ranks({walk(forward_visits_, micro_batches, 0)})[0];
}

Activations Engine::predict(const Batch& batch, KeyValueCache* cache) {
  const bool has_encoded = cache != nullptr && cache->is_filled();
  Pass pass(*model_, batch, /*training=*/false, /*fp8=*/false, cache);
  visit_all(std::span(forward_visits_).subspan(has_encoded ? model_->first_decoder_unit : 0), pass,
            /*last_micro_batch=*/true);
  return pass.flow;
}

at::Tensor Engine::walk(std::span<const Visit> visits, std::span<const Batch> micro_batches,
                        double grad_scale) {
  const at::Device device = placement_.layout.device;
  at::Tensor loss = at::zeros({}, at::TensorOptions(at::kDouble).device(device));
  for (const Batch& on_host : micro_batches) {
    const Batch batch = on_host.to(device);
    Pass pass(*model_, batch, /*training=*/visits.back().backward, placement_.layout.fp8);
    pass.flow.grad_scale = grad_scale;
    visit_all(visits, pass, &on_host == &micro_batches.back());
    if (pass.flow.loss.defined()) loss.add_(pass.flow.loss);
  }
  finish_sums();
  return loss;
}

void Engine::visit_all(std::span<const Visit> visits, Pass& pass, bool last_micro_batch) {
  for (const Visit& visit : visits) {
    // Asking before waiting keeps the link busy, and lets a GPU's transfer start a unit early.
    for (const size_t buffer :
         reads_ahead(visits, visit, placement_.layout.prefetch, last_micro_batch)) {
      buffers_[buffer].prefetch_weights();
    }
    prepare(visit);
    pass.run(visit);
    conclude(visit, last_micro_batch);
  }
}

void Engine::prepare(const Visit& visit) {
  for (const size_t buffer : visit.reads) buffers_[buffer].bind_weights();
  // The micro-batch before has had the whole forward pass to send its last gradients.
  if (visit.forward && visit.backward) finish_sums();
  for (const size_t buffer : visit.writes) buffers_[buffer].gradients().bind();
}

void Engine::conclude(const Visit& visit, bool last_micro_batch) {
  for (const size_t buffer : visit.releases) buffers_[buffer].release_weights();
  if (!visit.backward || !(placement_.layout.shards_gradients() || last_micro_batch)) return;
  advance_sums(/*only_urgent=*/true);
  for (const size_t buffer : visit.reduces) {
    in_flight_.emplace_back(&buffers_[buffer].gradients())->start_sum(last_micro_batch);
  }
}

void Engine::advance_sums(bool only_urgent) {
  for (Gradients* gradients : in_flight_) {
    if (!only_urgent || gradients->is_urgent()) gradients->advance();
  }
  std::erase_if(in_flight_, [](const Gradients* gradients) { return !gradients->in_flight(); });
}

void Engine::finish_sums() {
  while (!in_flight_.empty()) advance_sums(/*only_urgent=*/false);
}

std::vector<double> Engine::sum_over_ranks(const std::vector<at::Tensor>& scalars) {
  const Grid& grid = placement_.grid;
  const at::Tensor sums = at::stack(scalars);
  grid.shards->all_reduce(sums).wait();
  grid.replicas->all_reduce(sums).wait();
  // A non-blocking copy from a GPU goes to pinned memory, and the wait watches for failed peers.
  const at::Tensor on_host = sums.to(at::kCPU, at::kDouble, /*non_blocking=*/true);
  grid.shards->synchronize();
  grid.replicas->synchronize();
  return {on_host.data_ptr<double>(), on_host.data_ptr<double>() + on_host.numel()};
}

}  // namespace riata
