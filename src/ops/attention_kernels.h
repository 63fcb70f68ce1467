// The ways to compute attention. attention.cpp picks one.
#pragma once

#include <functional>

#include "ops/attention.h"

namespace riata {

// Queries, keys and values are [rows, heads, head size], or their gradients. `bias` may be
// undefined.
struct AttentionTensors {
  at::Tensor queries, keys, values, bias;
};

struct AttentionCall {
  AttentionTensors inputs;
  Sequences query_rows, key_rows;
  double scale = 0;
  bool causal = false;
  Dropout dropout;
  bool bias_needs_grad = false;
};

struct AttentionResult {
  at::Tensor out;
  std::function<AttentionTensors(const at::Tensor& out_grad)> backward;
};

// The CPU's: example by example, in blocks of queries. It keeps no scores for the backward pass.
AttentionResult blocked_attention(const AttentionCall& call);
// Small enough that causal attention skips most of what it would mask.
inline constexpr int64_t kQueriesInBlock = 64;

// A GPU's, for 16-bit types on Ampere or later, without a bias.
AttentionResult flash_attention(const AttentionCall& call);
// Its backward pass takes heads of up to 192 with dropout on every card.
constexpr bool suits_flash(int64_t head_size) { return head_size % 8 == 0 && head_size <= 192; }

// A GPU's for all else, with a key head for each head. `dense` gets [examples, heads, length, head
// size], and a bias that hides the padding, [examples, heads, length, length]. It is a parameter so
// that a CPU can test the rest.
using DenseAttention = std::function<AttentionResult(const AttentionCall&)>;
AttentionResult padded_attention(const AttentionCall& call, const DenseAttention& dense);
AttentionResult memory_efficient_attention(const AttentionCall& call);

}  // namespace riata
