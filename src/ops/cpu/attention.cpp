// LibTorch's CPU flash kernel has no dropout and no gradient for a bias, so this stands in for it.

#include <ATen/ops/baddbmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "ops/attention_kernels.h"
#include "ops/launch.h"

namespace riata {
namespace {

// Some queries of one example, and the keys that they see.
struct Block {
  int64_t first_query, queries, first_key, keys, position;

  [[nodiscard]] at::Tensor of_queries(const at::Tensor& rows) const {
    return rows.narrow(0, first_query, queries).transpose(0, 1);
  }
  [[nodiscard]] at::Tensor of_keys(const at::Tensor& rows) const {
    return rows.narrow(0, first_key, keys).transpose(0, 1);
  }
  [[nodiscard]] at::Tensor of_bias(const at::Tensor& bias) const {
    return bias.narrow(1, position, queries).narrow(2, 0, keys);
  }
};

std::vector<Block> blocks_of(const AttentionCall& call) {
  const std::vector<int64_t>& queries = call.query_rows.offsets;
  const std::vector<int64_t>& keys = call.key_rows.offsets;
  std::vector<Block> blocks;
  for (size_t i = 0; i + 1 < queries.size(); ++i) {
    for (int64_t first = queries[i]; first < queries[i + 1]; first += kQueriesInBlock) {
      const int64_t count = std::min(kQueriesInBlock, queries[i + 1] - first);
      const int64_t position = first - queries[i];
      blocks.push_back({first, count, keys[i],
                        call.causal ? position + count : keys[i + 1] - keys[i], position});
    }
  }
  return blocks;
}

AttentionTensors converted(AttentionTensors tensors, at::ScalarType type) {
  for (at::Tensor* tensor : {&tensors.queries, &tensors.keys, &tensors.values, &tensors.bias}) {
    if (tensor->defined()) *tensor = tensor->to(type);
  }
  return tensors;
}

at::Tensor product(const at::Tensor& a, const at::Tensor& b, double scale = 1) {
  return at::empty({a.size(0), a.size(1), b.size(2)}, a.options()).baddbmm_(a, b, 0, scale);
}

// The block's probabilities after dropout. Their gradient, if given, becomes that of the scores.
at::Tensor probabilities(const AttentionCall& call, const AttentionTensors& in, const Block& block,
                         const at::Tensor& grads = {}) {
  at::Tensor scores =
      product(block.of_queries(in.queries), block.of_keys(in.keys).mT(), call.scale);
  if (in.bias.defined()) scores.add_(block.of_bias(in.bias));
  launch(at::kCPU, kernels::AttentionSoftmax{.items = scores.size(0) * block.queries,
                                             .queries = static_cast<int>(block.queries),
                                             .keys = static_cast<int>(block.keys),
                                             .causal = call.causal,
                                             .first_token = block.first_query,
                                             .dropout = call.dropout.for_kernel(),
                                             .scores = pointer<float>(scores),
                                             .grads = pointer<float>(grads)});
  return scores;
}

AttentionTensors backward(const AttentionCall& call, const at::Tensor& out_grad) {
  const AttentionTensors in = converted(call.inputs, at::kFloat);
  const at::Tensor upstream = out_grad.to(at::kFloat);
  AttentionTensors grads{at::empty(in.queries.sizes()), at::zeros(in.keys.sizes()),
                         at::zeros(in.values.sizes())};
  if (call.bias_needs_grad) grads.bias = at::zeros(in.bias.sizes());
  for (const Block& block : blocks_of(call)) {
    const at::Tensor block_grad = block.of_queries(upstream);
    const at::Tensor score_grads = product(block_grad, block.of_keys(in.values).mT());
    const at::Tensor weights = probabilities(call, in, block, score_grads);
    block.of_keys(grads.values).baddbmm_(weights.mT(), block_grad);
    block.of_keys(grads.keys)
        .baddbmm_(score_grads.mT(), block.of_queries(in.queries), 1, call.scale);
    block.of_queries(grads.queries).baddbmm_(score_grads, block.of_keys(in.keys), 0, call.scale);
    if (call.bias_needs_grad) block.of_bias(grads.bias).add_(score_grads);
  }
  return converted(grads, out_grad.scalar_type());
}

}  // namespace

AttentionResult blocked_attention(const AttentionCall& call) {
  const AttentionTensors in = converted(call.inputs, at::kFloat);
  const at::Tensor out = at::empty(in.queries.sizes());
  for (const Block& block : blocks_of(call)) {
    block.of_queries(out).baddbmm_(probabilities(call, in, block), block.of_keys(in.values), 0, 1);
  }
  return {out.to(call.inputs.queries.scalar_type()),
          [call](const at::Tensor& out_grad) { return backward(call, out_grad); }};
}

}  // namespace riata
