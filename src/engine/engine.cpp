#include "engine/engine.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <map>
#include <ranges>

#include "cluster/timeline.h"
#include "ops/key_value_cache.h"

namespace riata {

Engine::Engine(Model& model, const Layout& layout, Mesh mesh)
    : map_(model), mesh_(std::move(mesh)), place_{model, map_, layout, mesh_.shape()} {
  for (size_t i = 0; i < map_.specs.size(); ++i) buffers_.emplace_back(i, place_, mesh_, link_);
}

Engine::Results Engine::run(const Program& program, const Operands& operands) {
  const Timeline* timeline = Timeline::of_this_thread();
  std::map<int, Pass> passes;
  Results results;
  for (auto next = program.begin(); next != program.end(); ++next) {
    const int micro_batch = next->micro_batch;
    if (next->op == Op::kLoad) {
      passes.try_emplace(micro_batch, model(),
                         operands.micro_batches[micro_batch].to(place_.layout.device),
                         place_.layout.fp8, operands.grad_scale, operands.cache);
    } else if (next->computes()) {
      const Flops spent = passes.at(micro_batch).run(*next);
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
      buffers_[next->subject].run(*next, operands.step);
    }
  }
  return results;
}

Engine::Totals Engine::compute_gradients(std::span<const Batch> micro_batches, double grad_scale) {
  for (const Buffer& buffer : buffers_) buffer.forget_gradients();
  const Results results =
      run(build_program(place_, Purpose::kStep, static_cast<int>(micro_batches.size())),
          {micro_batches, grad_scale});
  std::vector<at::Tensor> squares;
  for (const Buffer& buffer : buffers_) {
    if (buffer.trained()) squares.push_back(buffer.square_sum());
  }
  return sum_over_ranks(results, squares);
}

void Engine::update(const AdamWStep& step) { run(update_, {.step = step}); }

double Engine::compute_loss(std::span<const Batch> micro_batches) {
  const Program program =
      build_program(place_, Purpose::kInference, static_cast<int>(micro_batches.size()));
  return sum_over_ranks(run(program, {micro_batches}), {}).loss;
}

Activations Engine::predict(const Batch& batch, KeyValueCache* cache) {
  const size_t first = cache != nullptr && cache->is_filled() ? model().first_decoder_unit : 0;
  return run(build_program(place_, Purpose::kInference, 1, first),
             {.micro_batches = {&batch, 1}, .cache = cache})
      .output;
}

void Engine::publish() {
  for (Buffer& buffer : buffers_) buffer.join_slices();
  run(build_program(place_, Purpose::kPublish), {});
}

Engine::Totals Engine::sum_over_ranks(const Results& results,
                                      const std::vector<at::Tensor>& squares) {
  const auto scalar = [&](double value) {
    return at::full({}, value, at::dtype(at::kDouble).device(place_.layout.device));
  };
  const at::Tensor& loss = results.output.loss;
  const at::Tensor sums = at::stack({loss.defined() ? loss : scalar(0), scalar(results.flops),
                                     squares.empty() ? scalar(0) : at::stack(squares).sum()});
  for (const auto& group : mesh_.groups | std::views::reverse) group->all_reduce(sums).wait();
  // Unlike a copy, this wait watches for peers that have failed.
  for (const auto& group : mesh_.groups) group->synchronize();
  const at::Tensor on_host = sums.cpu();
  const auto* sum = on_host.const_data_ptr<double>();
  return {sum[0], sum[1], std::sqrt(sum[2])};
}

}  // namespace riata
