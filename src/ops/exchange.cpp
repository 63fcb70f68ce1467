#include "ops/exchange.h"

#include <ATen/ops/arange.h>

#include <numeric>

#include "comm/collectives.h"

namespace riata {

at::Tensor all_to_all(const at::Tensor& rows, Exchange exchange) {
  const int64_t width = rows.size(1);
  at::Tensor out = at::empty(
      {std::reduce(exchange.received.begin(), exchange.received.end()), width}, rows.options());
  flops().exchanged.at(static_cast<size_t>(exchange.what)) +=
      static_cast<double>(std::max(rows.nbytes(), out.nbytes()));
  if (rows.is_meta()) return out;
  for (std::vector<int64_t>* counts : {&exchange.sent, &exchange.received}) {
    for (int64_t& count : *counts) count *= width;
  }
  exchange.ranks->all_to_all(rows.flatten(), out.flatten(), exchange.sent, exchange.received)
      .wait();
  return out;
}

Permutation Permutation::of(const at::Tensor& order) {
  return {order, at::empty(order.sizes(), order.options())
                     .scatter_(0, order, at::arange(order.numel(), order.options()))};
}

Value permute_rows(const Context& context, const Value& input, const Permutation& permutation) {
  Value out = context.result(input.data.index_select(0, permutation.order), input.grad.wanted());
  context.on_backward(
      out, [back = permutation.inverse, input_grad = input.grad](const at::Tensor& grad) {
        input_grad.add(grad.index_select(0, back));
      });
  return out;
}

Value exchange_rows(const Context& context, const Value& input, const Exchange& exchange) {
  Value out = context.result(all_to_all(input.data, exchange), input.grad.wanted());
  context.on_backward(out, [back = exchange.reversed(), input_grad = input.grad](
                               const at::Tensor& grad) { input_grad.add(all_to_all(grad, back)); });
  return out;
}

}  // namespace riata
