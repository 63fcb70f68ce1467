// Attention from LibTorch's plain operations, for what no fused kernel of a GPU takes.

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "ops/attention_kernels.h"

namespace riata {
namespace {

// Some queries of one example, and the keys that they see. Its matrices are [key heads, rows,
// columns], with the heads that share a key head one below the other.
struct Tile {
  int64_t first_query, queries, first_key, keys, key_heads;

  [[nodiscard]] at::Tensor query_rows(const at::Tensor& all) const {
    return all.narrow(0, first_query, queries).transpose(0, 1).unflatten(0, {key_heads, -1});
  }
  [[nodiscard]] at::Tensor of_queries(const at::Tensor& all) const {
    return query_rows(all).flatten(1, 2);
  }
  [[nodiscard]] at::Tensor of_keys(const at::Tensor& all) const {
    return all.narrow(0, first_key, keys).transpose(0, 1);
  }
  [[nodiscard]] at::Tensor by_head(const at::Tensor& matrix) const {
    return matrix.unflatten(1, {-1, queries});
  }
};

// In fp32. The last three are undefined without a cap, dropout or sinks.
struct Weights {
  at::Tensor probabilities, tanh, dropout, sink_shares;

  [[nodiscard]] at::Tensor dropped(const at::Tensor& values) const {
    return dropout.defined() ? values.mul(dropout) : values;
  }
};

Weights weights_of(const AttentionCall& call, const Tile& tile) {
  const AttentionTensors& in = call.inputs;
  Weights weights;
  at::Tensor scores =
      tile.of_queries(in.queries).bmm(tile.of_keys(in.keys).mT()).to(at::kFloat).mul_(call.scale);
  if (call.soft_cap > 0) {
    weights.tanh = scores.div_(call.soft_cap).tanh_();
    scores = weights.tanh.mul(call.soft_cap);
  }
  const auto places = [&](int64_t first, int64_t count) {
    return at::arange(first, first + count, scores.options().dtype(at::kInt));
  };
  const at::Tensor back =
      places(tile.first_query, tile.queries).unsqueeze(1).sub(places(tile.first_key, tile.keys));
  const double never = -std::numeric_limits<double>::infinity();
  tile.by_head(scores).masked_fill_(back.lt(0), never);
  if (call.window > 0) tile.by_head(scores).masked_fill_(back.ge(call.window), never);
  if (call.sinks.defined()) {
    const at::Tensor sinks = call.sinks.view({tile.key_heads, -1, 1, 1})
                                 .expand({-1, -1, tile.queries, -1})
                                 .flatten(1, 2);
    const at::Tensor all = at::cat({scores, sinks}, 2).softmax(2);
    weights.probabilities = all.narrow(2, 0, tile.keys);
    weights.sink_shares = all.select(2, tile.keys);
  } else {
    weights.probabilities = scores.softmax(2);
  }
  if (const double rate = call.dropout.rate; rate > 0) {
    weights.dropout = at::rand(scores.sizes(), scores.options()).ge_(rate).div_(1 - rate);
  }
  return weights;
}

// Both passes go in one order, and so draw the same dropout.
void for_each_tile(const AttentionCall& call,
                   const std::function<void(const Tile&, const Weights&)>& work) {
  seed_dropout(call);
  const std::vector<int64_t>& offsets = call.query_rows.offsets;
  for (int64_t i = 0; i < call.query_rows.count(); ++i) {
    for (int64_t first = offsets[i]; first < offsets[i + 1]; first += kQueriesInTile) {
      const int64_t count = std::min(kQueriesInTile, offsets[i + 1] - first);
      const int64_t first_key = offsets[i] + call.first_seen(first - offsets[i]);
      const Tile tile{first, count, first_key, first + count - first_key, call.inputs.keys.size(1)};
      work(tile, weights_of(call, tile));
    }
  }
}

AttentionTensors tiled_backward(const AttentionCall& call, const at::Tensor& out_grad) {
  const AttentionTensors& in = call.inputs;
  const at::ScalarType type = out_grad.scalar_type();
  const at::Tensor of_queries = at::empty(in.queries.sizes(), out_grad.options());
  const at::Tensor of_keys = at::zeros(in.keys.sizes(), out_grad.options().dtype(at::kFloat));
  const at::Tensor of_values = at::zeros(in.keys.sizes(), of_keys.options());
  for_each_tile(call, [&](const Tile& tile, const Weights& weights) {
    const at::Tensor upstream = tile.of_queries(out_grad);
    const at::Tensor& probabilities = weights.probabilities;
    tile.of_keys(of_values).add_(weights.dropped(probabilities).to(type).mT().bmm(upstream));
    at::Tensor grad = weights.dropped(upstream.bmm(tile.of_keys(in.values).mT()).to(at::kFloat));
    grad.sub_(grad.mul(probabilities).sum(2, true)).mul_(probabilities).mul_(call.scale);
    if (weights.tanh.defined()) grad.addcmul_(grad.mul(weights.tanh), weights.tanh, -1);
    grad = grad.to(type);
    tile.of_keys(of_keys).add_(grad.mT().bmm(tile.of_queries(in.queries)));
    tile.query_rows(of_queries).copy_(tile.by_head(grad.bmm(tile.of_keys(in.keys))));
  });
  return {of_queries, of_keys.to(type), of_values.to(type)};
}

}  // namespace

AttentionResult tiled_attention(const AttentionCall& call) {
  const auto forward = [&](const at::Tensor& out, const at::Tensor& shares) {
    for_each_tile(call, [&](const Tile& tile, const Weights& weights) {
      if (shares.defined()) tile.query_rows(shares).copy_(tile.by_head(weights.sink_shares));
      const at::Tensor mix = weights.dropped(weights.probabilities).to(out.scalar_type());
      tile.query_rows(out).copy_(tile.by_head(mix.bmm(tile.of_keys(call.inputs.values))));
    });
  };
  return attend_plainly(call, call.inputs.queries.scalar_type(), forward, tiled_backward);
}

}  // namespace riata
