#pragma once

#include "ops/context.h"

namespace riata {

struct Attention {
  int64_t heads = 0;
  int64_t key_heads = 0;  // fewer than `heads` if queries share keys
  int64_t head_size = 0;
  double scale = 0;
  bool causal = false;  // queries and keys must then be the same rows
};

// Attends within each example. The rows of `projected` are queries, keys and values side by side.
// A `bias` is [heads, longest, longest], by the positions of the query and the key.
Value self_attention(const Context& context, const Value& projected, const Attention& attention,
                     const Sequences& sequences, const Dropout& dropout, const Value& bias = {});

}  // namespace riata
