#include "engine/pass.h"

#include "cluster/progress.h"
#include "ops/nf4.h"

namespace riata {
namespace {

// Gives the weights that are held in NF4 their values, while it lives.
class Dequantized {
 public:
  Dequantized(std::span<Weight* const> weights, at::ScalarType type) : weights_(weights) {
    for (Weight* weight : weights) {
      if (!weight->is_nf4()) continue;
      std::vector<int64_t> shape = weight->shape;
      shape[0] = -1;  // A rank may have only some of the experts.
      weight->value = dequantize_nf4(weight->blocks, type).view(shape);
    }
  }
  Dequantized(const Dequantized&) = delete;
  Dequantized& operator=(const Dequantized&) = delete;
  ~Dequantized() {
    for (Weight* weight : weights_) {
      if (weight->is_nf4()) weight->value.reset();
    }
  }

 private:
  std::span<Weight* const> weights_;
};

}  // namespace

Pass::Pass(const Placement& placement, Batch batch, const HostLink* link)
    : model_(&placement.model), layout_(&placement.layout), batch_(std::move(batch)), link_(link) {
  shared.tile_rows = layout_->mlp_tile_tokens;
  shared.split = batch_.split;
  shared.routing.real_rows = batch_.tokens.rows.rows() - batch_.filler_rows;
  if (!batch_.empty()) flow = model_->first_activations(batch_);
}

at::Tensor Pass::new_hidden() const {
  return at::empty({batch_.tokens.rows.rows(), model_->width()},
                   at::dtype(layout_->precision).device(layout_->device));
}

// The copy to the host overlaps the unit itself.
void Pass::forward_keeping_input(const Unit& unit, Context& context, Kept& kept, bool offloads) {
  kept.input = flow;
  at::Tensor& input = kept.input.hidden.data;
  if (offloads && link_ != nullptr) {
    kept.input_on_host =
        at::empty(input.sizes(), at::dtype(input.scalar_type()).pinned_memory(input.is_cuda()));
    kept.input_copy = link_->start(kept.input_on_host, input);
  }
  unit.forward(context, batch_, flow);
  kept.tape = {};
  kept.output_grad = flow.hidden.grad;
  kept.input_copy.wait();
  if (offloads) input.reset();
}

Flops Pass::run(const Instruction& instruction) {
  // A rank with nothing to compute still joins every collective.
  if (batch_.empty()) return {};
  const Unit& unit = model_->units[instruction.subject];
  const Span span(instruction.op == Op::kForward ? Work::kForward : Work::kBackward, unit.name);
  Kept& kept = kept_[instruction.subject];
  const bool trains = instruction.keep != Keep::kNothing;
  Context context(trains ? &kept.tape : nullptr, instruction.subject, &shared);
  // Evaluation never uses FP8, and so scores the model as it is exported.
  context.fp8 = layout_->fp8 && trains && unit.block != nullptr;
  if (layout_->keeps_attention && instruction.recomputes())
    context.kept_attention = &kept.attention;
  flops() = {};
  const bool reads_weights =
      instruction.op != Op::kWeightGrads && instruction.op != Op::kFetchInput;
  const Dequantized values(reads_weights ? unit.weights : std::span<Weight* const>(),
                           layout_->precision);
  if (instruction.op == Op::kBackward) {
    kept.tape.run_backward(instruction.defers);
  } else if (instruction.op == Op::kWeightGrads) {
    kept.tape.run_deferred();
  } else if (instruction.op == Op::kFetchInput) {
    kept.input.hidden.data = new_hidden();
    if (link_ != nullptr)
      kept.input_copy = link_->start(kept.input.hidden.data, std::exchange(kept.input_on_host, {}));
  } else if (instruction.op == Op::kRecompute) {
    kept.input_copy.wait();
    Activations again = std::exchange(kept.input, {});
    unit.forward(context, batch_, again);
    again.hidden.grad.add(kept.output_grad.take());
    flops().wasted = flops().done;
  } else if (instruction.recomputes()) {
    forward_keeping_input(unit, context, kept, instruction.keep == Keep::kHostInput);
  } else {
    unit.forward(context, batch_, flow);
  }
  if (instruction.keep == Keep::kRouting) {
    kept.tape = {};
    flops().wasted = flops().done;
  }
  return flops();
}

// Both stages have the micro-batch, so neither needs telling its size. An empty one is sent too, so
// that all ranks of a stage wait at the same places.
Transfer Pass::pass_on(const Instruction& instruction, Collectives& stages) {
  Kept& kept = kept_[instruction.subject];
  if (instruction.op == Op::kSend) {
    if (!instruction.is_gradient) kept.boundary = flow.hidden.grad;
    const at::Tensor rows =
        instruction.is_gradient ? kept.boundary.take() : std::exchange(flow.hidden, {}).data;
    return stages.send((batch_.empty() ? new_hidden() : rows).flatten(), instruction.peer);
  }
  if (instruction.op == Op::kReceive) {
    kept.message = new_hidden();
    kept.arrival = stages.receive(kept.message.flatten(), instruction.peer);
    return {};
  }
  kept.arrival.wait();
  if (instruction.is_gradient) {
    kept.boundary.add(std::exchange(kept.message, {}));
  } else {
    kept.boundary = Gradient::wanted_if(instruction.keep != Keep::kNothing);
    flow.hidden = {std::exchange(kept.message, {}), kept.boundary};
  }
  return {};
}

}  // namespace riata
