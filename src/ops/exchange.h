// Operations that move rows, within a rank or between ranks.
#pragma once

#include "ops/context.h"
#include "ops/dry_run.h"

namespace riata {

// Row i of the result is row `order[i]`, and `inverse` undoes that. Both are on the device.
struct Permutation {
  at::Tensor order, inverse;

  static Permutation of(const at::Tensor& order);
  [[nodiscard]] Permutation inverted() const { return {inverse, order}; }
};
Value permute_rows(const Context& context, const Value& input, const Permutation& permutation);

// An all-to-all: how many rows go to each rank, and how many come from each.
struct Exchange {
  Collectives* ranks;  // null without data
  std::vector<int64_t> sent, received;
  Exchanged what = Exchanged::kTokens;

  [[nodiscard]] Exchange reversed() const { return {ranks, received, sent, what}; }
};
at::Tensor all_to_all(const at::Tensor& rows, Exchange exchange);
// The ranks must agree on whether its gradient is wanted.
Value exchange_rows(const Context& context, const Value& input, const Exchange& exchange);

}  // namespace riata
