#include "ops/tiles.h"

#include "base/numbers.h"
#include "ops/dry_run.h"

namespace riata {

Value in_tiles(Context& context, const Value& input, const Sequences& rows,
               const RowFunction& function) {
  const int64_t most = context.shared().tile_rows;
  const int64_t count = input.data.size(0);
  if (most == 0 || count <= most) return function(context, input, rows);
  const int64_t tile = divide_up(count, divide_up(count, most));
  // Every tile starts from the same sites of dropout.
  const auto apply = [=, start = context](int64_t first, Tape& tape, const Gradient& grad) {
    Context own = start.with_tape(&tape);
    const int64_t end = std::min(first + tile, count);
    Value result = function(own, {input.data.slice(0, first, end), grad}, rows.slice(first, end));
    return std::pair(std::move(result), own);
  };
  Value out{at::empty(input.data.sizes(), input.data.options())};
  for (int64_t first = 0; first < count; first += tile) {
    Tape tape;
    const auto [result, after] = apply(first, tape, Gradient::wanted_if(input.grad.wanted()));
    out.data.slice(0, first, first + tile).copy_(result.data);
    out.grad = Gradient::wanted_if(result.grad.wanted());
    context = after.with_tape(context.tape());
  }
  context.on_backward(out, [=](const at::Tensor& out_grad) {
    const bool wanted = input.grad.wanted();
    const at::Tensor sum = wanted ? at::empty(out_grad.sizes(), out_grad.options()) : at::Tensor();
    for (int64_t first = 0; first < count; first += tile) {
      Tape tape;
      const Gradient grad = Gradient::wanted_if(wanted);
      const double before = flops().done;
      apply(first, tape, grad).first.grad.add(out_grad.slice(0, first, first + tile));
      flops().wasted += flops().done - before;
      tape.run_backward();
      if (wanted) sum.slice(0, first, first + tile).copy_(grad.take());
    }
    input.grad.add(sum);
  });
  return out;
}

}  // namespace riata
