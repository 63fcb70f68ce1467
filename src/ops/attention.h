#pragma once

#include "ops/positions.h"

namespace riata {

struct Attention {
  int64_t heads = 0;
  int64_t key_heads = 0;  // fewer than `heads` if queries share keys
  int64_t head_size = 0;
  double scale = 0;
  bool causal = false;  // queries and keys must then be the same rows
  // These three are for causal attention without a bias, and 0 means none.
  int64_t window = 0;          // the keys that a query sees, its own among them
  double soft_cap = 0;         // a score becomes cap * tanh(score / cap)
  Parameter* sinks = nullptr;  // for each head, the score of a further key whose value is zero
  int64_t first_head = 0;      // of the model's, if this rank has only some
};

// Either may be undefined.
struct Positions {
  Rotation rotation;
  Value bias;  // [heads, longest, longest], by the positions of the query and the key
};

// Attends within each example. The rows of `projected` are queries, keys and values side by side;
// rotation overwrites them.
Value self_attention(const Context& context, const Value& projected, const Attention& attention,
                     const Sequences& rows, const Dropout& dropout,
                     const Positions& positions = {});

// The same where ranks divide the rows, as the context says. The rotation is that of all rows.
Value split_attention(const Context& context, Value projected, const Attention& attention,
                      Dropout dropout, const Positions& positions);

// Each example's queries attend to its own rows of another sequence, keys and values side by side.
Value cross_attention(const Context& context, const Value& queries, const Sequences& query_rows,
                      const Value& keys_and_values, const Sequences& key_rows,
                      const Attention& attention, const Dropout& dropout);

}  // namespace riata
