// Gated DeltaNet, between its projections: a short convolution, and then the delta rule.
#pragma once

#include "ops/context.h"

namespace riata {

struct DeltaHeads {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  // a multiple of those
  int64_t key_size = 0;
  int64_t value_size = 0;
  Parameter* convolution = nullptr;  // [width, 1, taps], the last for the row itself
  // For each value head. A row's log decay is -e^log_speed * softplus(its logit + step_bias).
  Parameter* log_speed = nullptr;
  Parameter* step_bias = nullptr;

  [[nodiscard]] int64_t keys() const { return key_heads * key_size; }
  [[nodiscard]] int64_t values() const { return value_heads * value_size; }
  [[nodiscard]] int64_t width() const { return 2 * keys() + values(); }
};

// The rows of `projected` are queries, keys and values side by side. Those of `logits` have one for
// each value head's rate, and then one for its decay. Each example starts from nothing.
Value delta_net(const Context& context, const Value& projected, const Value& logits,
                const DeltaHeads& heads, const Sequences& rows);

}  // namespace riata
