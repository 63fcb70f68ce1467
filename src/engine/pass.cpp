#include "engine/pass.h"

#include "cluster/progress.h"

namespace riata {

Flops Pass::run(const Instruction& instruction) {
  // A rank with nothing to compute still joins every collective.
  if (batch_.empty()) return {};
  const Unit& unit = model_->units[instruction.subject];
  const Span span(instruction.op == Op::kForward ? Work::kForward : Work::kBackward, unit.name);
  Kept& kept = kept_[instruction.subject];
  const bool trains = instruction.keep != Keep::kNothing;
  // Evaluation never uses FP8, and so scores the model as it is exported.
  Context context(trains ? &kept.tape : nullptr, instruction.subject, cache_,
                  fp8_ && trains && unit.block != nullptr, &routing);
  flops() = {};
  if (instruction.op == Op::kBackward) {
    kept.tape.run_backward();
  } else if (instruction.op == Op::kRecompute) {
    Activations again = std::exchange(kept.input, {});
    unit.forward(context, batch_, again);
    again.hidden.grad.add(kept.output_grad.take());
    flops().wasted = flops().done;
  } else if (instruction.keep == Keep::kInput) {
    kept.input = flow;
    unit.forward(context, batch_, flow);
    kept.tape = {};
    kept.output_grad = flow.hidden.grad;
  } else if (instruction.keep == Keep::kRouting) {
    unit.forward(context, batch_, flow);
    kept.tape = {};
    flops().wasted = flops().done;
  } else {
    unit.forward(context, batch_, flow);
  }
  return flops();
}

}  // namespace riata
