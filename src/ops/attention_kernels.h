// The ways to compute attention. attention.cpp picks one.
#pragma once

#include <algorithm>
#include <bit>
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
  int64_t window = 0;
  double soft_cap = 0;
  at::Tensor sinks;  // fp32; may be undefined
  // If it isn't empty, what the forward pass saved when it ran on the same inputs before.
  std::vector<at::Tensor> saved;

  // The position of the first key that a query sees.
  [[nodiscard]] int64_t first_seen(int64_t position) const {
    return window > 0 ? std::max<int64_t>(position + 1 - window, 0) : 0;
  }
};

struct AttentionResult {
  at::Tensor out;
  std::function<AttentionTensors(const at::Tensor& out_grad)> backward;
  at::Tensor sink_shares;         // [rows, heads], in fp32: the probability that each sink took
  std::vector<at::Tensor> saved;  // empty if the kernel can't start from it
};

// For a kernel that saves nothing but its output and the sinks' shares. `forward` fills those two.
AttentionResult attend_plainly(
    const AttentionCall& call, at::ScalarType type,
    const std::function<void(const at::Tensor&, const at::Tensor&)>& forward,
    AttentionTensors (*backward)(const AttentionCall&, const at::Tensor&));

// The CPU's: example by example, in blocks of queries. It keeps no scores for the backward pass.
AttentionResult blocked_attention(const AttentionCall& call);
// Small enough that causal attention skips most of what it would mask.
inline constexpr int64_t kQueriesInBlock = 64;

// LibTorch's operations draw from the device's generator, whose state no checkpoint then has to
// hold.
void seed_dropout(const AttentionCall& call);

// A GPU's, for 16-bit types on Ampere or later, without a bias or a soft cap.
AttentionResult flash_attention(const AttentionCall& call);
// The heads that its backward pass takes on every card.
constexpr bool suits_flash(int64_t head_size, bool drops) {
  return head_size % 8 == 0 && (head_size <= 192 || (head_size == 256 && !drops));
}

// A fast path in its place, for queries, keys and values that lie side by side, with no dropout,
// window or sinks. It exists only if kWithCudnn.
AttentionResult cudnn_attention(const AttentionCall& call);
constexpr bool suits_cudnn(int64_t head_size) {
  return head_size % 16 == 0 && head_size >= 32 && head_size <= 128;
}
constexpr int64_t bucket_of(int64_t size, int64_t least) {
  return std::max(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size))), least);
}
// The rows that its workspace has room for.
constexpr int64_t cudnn_rows(int64_t rows) { return bucket_of(rows, 2048); }

// A GPU's for a soft cap, and for a window or sinks that FlashAttention can't take: example by
// example, in tiles of queries. It keeps no scores for the backward pass.
AttentionResult tiled_attention(const AttentionCall& call);
inline constexpr int64_t kQueriesInTile = 512;

// A GPU's for all else, with a key head for each head. `dense` gets [examples, heads, length, head
// size], and a bias that hides the padding, [examples, heads, length, length]. It is a parameter so
// that a CPU can test the rest.
using DenseAttention = std::function<AttentionResult(const AttentionCall&)>;
// The kernel's two passes count scores in 32 bits in different ways, and past this many they would
// draw different dropout.
inline constexpr int64_t kMostScoresWithDropout = (int64_t{1} << 31) - 1;
AttentionResult padded_attention(const AttentionCall& call, const DenseAttention& dense,
                                 int64_t most_scores = kMostScoresWithDropout);
AttentionResult memory_efficient_attention(const AttentionCall& call);

}  // namespace riata
