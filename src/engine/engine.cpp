#include "engine/engine.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "cluster/timeline.h"
#include "ops/key_value_cache.h"

namespace riata {
namespace {

// The balancing loss is the sum of each expert's summed probability times this: transformers'
// product of two means, over all layers and tokens.
at::Tensor balancing_factors(const at::Tensor& tally, int64_t active) {
  const at::Tensor counts = tally[0].sum(0);
  const at::Tensor tokens = counts.sum().div(active).clamp_min(1);
  return counts.mul(counts.numel()).div(tokens.square());
}

}  // namespace

Engine::Engine(Model& model, const Layout& layout, Mesh mesh)
    : map_(model),
      mesh_(std::move(mesh)),
      place_{model, map_, layout, mesh_.shape, mesh_[MeshAxis::kPipeline].rank()} {
  for (size_t i = 0; i < map_.specs.size(); ++i) {
    if (place_.users_here(i)) buffers_.try_emplace(i, i, place_, mesh_, link_);
  }
}

void Engine::load(std::map<int, Pass>& passes, int micro_batch, const Operands& operands) {
  const at::Device device = place_.layout.device;
  Collectives& context = mesh_[MeshAxis::kContext];
  Batch batch = operands.micro_batches[micro_batch];
  // A rank with no examples still serves its experts.
  if (mesh_.shape.experts > 1 || (context.size() > 1 && !batch.empty()))
    batch = batch.part(context.rank(), context.size(), device);
  Pass& pass = passes.try_emplace(micro_batch, place_, batch.to(device), &link_).first->second;
  pass.flow.grad_scale = operands.grad_scale;
  pass.shared.cache = operands.cache;
  pass.shared.split.ranks = &context;
  pass.shared.routing.ranks = &mesh_[MeshAxis::kExpert];
  if (operands.tallies.defined()) pass.shared.routing.tally = operands.tallies[micro_batch];
}

Engine::Results Engine::run(const Program& program, const Operands& operands) {
  const Timeline* timeline = Timeline::of_this_thread();
  std::map<int, Pass> passes;
  Results results;
  at::Tensor balancing_grad;
  Transfer last_send;
  for (auto next = program.begin(); next != program.end(); ++next) {
    const int micro_batch = next->micro_batch;
    if (next->op == Op::kLoad) {
      load(passes, micro_batch, operands);
    } else if (next->is_message()) {
      // So a stage never holds more than one that is on its way.
      if (next->op == Op::kSend) last_send.wait();
      const Transfer started = passes.at(micro_batch).pass_on(*next, mesh_[MeshAxis::kPipeline]);
      if (next->op == Op::kSend) last_send = started;
    } else if (next->op == Op::kBalance) {
      last_send.wait();
      const at::Tensor tally = sum_over_ranks(operands.tallies.sum(0));
      balancing_grad = balancing_factors(tally, model().active_experts)
                           .mul(operands.balancing_scale)
                           .to(at::kFloat);
    } else if (next->computes()) {
      Pass& pass = passes.at(micro_batch);
      pass.shared.routing.balancing_grad = balancing_grad;
      const Flops spent = pass.run(*next);
      results.flops += spent.done - spent.wasted;
    } else if (next->op == Op::kUnload) {
      const Activations& flow = passes.at(micro_batch).flow;
      at::Tensor& loss = results.output.loss;
      if (flow.loss.defined()) loss = loss.defined() ? loss.add_(flow.loss) : flow.loss;
      results.output.logits = flow.logits;
      passes.erase(micro_batch);
    } else if (next->op == Op::kTotals) {
      update_.assign(next + 1, program.end());
      break;
    } else {
      std::optional<Span> span;
      if (next->transfers() && timeline != nullptr && timeline->traces())
        span.emplace(Work::kOther, describe(*next, place_));
      buffers_.at(next->subject).run(*next, operands.step);
    }
  }
  last_send.wait();
  return results;
}

Engine::Totals Engine::compute_gradients(std::span<const Batch> micro_batches, double labels,
                                         double loss_scale) {
  for (const Buffer& buffer : buffers()) buffer.forget_gradients();
  Operands operands{.micro_batches = micro_batches,
                    .grad_scale = loss_scale / labels,
                    .balancing_scale = loss_scale * model().balancing};
  if (model().routers > 0) {
    operands.tallies = at::zeros({std::ssize(micro_batches), 2, model().routers, model().experts},
                                 at::dtype(at::kDouble).device(place_.layout.device));
  }
  const Results results =
      run(build_program(place_, Purpose::kStep, static_cast<int>(micro_batches.size())), operands);
  std::vector<at::Tensor> squares;
  for (const Buffer& buffer : buffers()) {
    if (buffer.trained() && buffer.is_original()) squares.push_back(buffer.square_sum());
  }
  return totals_of(results, squares, operands.tallies);
}

void Engine::update(const AdamWStep& step) { run(update_, {.step = step}); }

double Engine::compute_loss(std::span<const Batch> micro_batches) {
  const Program program =
      build_program(place_, Purpose::kInference, static_cast<int>(micro_batches.size()));
  return totals_of(run(program, {micro_batches}), {}).loss;
}

Activations Engine::predict(const Batch& batch, KeyValueCache* cache) {
  const size_t first = cache != nullptr && cache->is_filled() ? model().first_decoder_unit : 0;
  return run(build_program(place_, Purpose::kInference, 1, first),
             {.micro_batches = {&batch, 1}, .cache = cache})
      .output;
}

void Engine::publish() {
  for (Buffer& buffer : buffers()) buffer.join_slices();
  run(build_program(place_, Purpose::kPublish), {});
}

at::Tensor Engine::sum_over_ranks(at::Tensor values) {
  for (const MeshAxis axis : {MeshAxis::kShard, MeshAxis::kReplicate, MeshAxis::kPipeline})
    mesh_[axis].all_reduce(values.view(-1)).wait();
  return values;
}

Engine::Totals Engine::totals_of(const Results& results, const std::vector<at::Tensor>& squares,
                                 const at::Tensor& tallies) {
  const auto scalar = [&](double value) {
    return at::full({}, value, at::dtype(at::kDouble).device(place_.layout.device));
  };
  const at::Tensor& loss = results.output.loss;
  at::Tensor sums = at::stack({loss.defined() ? loss : scalar(0), scalar(results.flops),
                               squares.empty() ? scalar(0) : at::stack(squares).sum()});
  if (tallies.defined()) sums = at::cat({sums, tallies.sum(0).flatten()});
  sum_over_ranks(sums);
  // Unlike a copy, this wait watches for peers that have failed.
  for (const auto& group : mesh_.groups) group->synchronize();
  const at::Tensor on_host = sums.cpu();
  const auto* sum = on_host.const_data_ptr<double>();
  Totals totals{sum[0], sum[1], std::sqrt(sum[2])};
  if (!tallies.defined()) return totals;
  const at::Tensor tally = on_host.slice(0, 3).view(tallies.sizes().slice(1));
  totals.balancing_loss =
      balancing_factors(tally, model().active_experts).dot(tally[1].sum(0)).item<double>();
  const at::Tensor imbalance = tally[0].amax(1).div(tally[0].mean(1));
  totals.imbalance.assign(imbalance.const_data_ptr<double>(),
                          imbalance.const_data_ptr<double>() + imbalance.numel());
  return totals;
}

}  // namespace riata
