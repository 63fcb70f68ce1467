#include "ops/key_value_cache.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/zeros.h>

#include <limits>

namespace riata {
namespace {

void write(const at::Tensor& store, const at::Tensor& sequences, const at::Tensor& positions,
           int64_t window, const at::Tensor& keys_and_values) {
  const at::Tensor places = window > 0 ? positions.remainder(window) : positions;
  store.flatten(0, 1).index_copy_(0, places.add(sequences, store.size(1)), keys_and_values);
}

int64_t kept_of(int64_t length, int64_t window) {
  return window > 0 ? std::min(length, window) : length;
}

}  // namespace

void KeyValueCache::advance(const at::Tensor& parents, at::Tensor positions, int64_t length) {
  positions_ = std::move(positions);
  length_ = length;
  if (!parents.defined()) return;
  for (auto& [unit, store] : stores_) store = store.index_select(0, parents);
  for (auto& [unit, kept] : recurrents_)
    kept = {kept.last_rows.index_select(0, parents), kept.states.index_select(0, parents)};
}

void KeyValueCache::fill(size_t unit, const AttentionTensors& prompts, const Sequences& rows,
                         int64_t window) {
  const at::Tensor both = at::cat({prompts.keys, prompts.values}, 1);
  const at::Tensor& store = stores_[unit] =
      at::zeros({rows.count(), kept_of(rows.longest + kGrowth, window), both.size(1), both.size(2)},
                both.options());
  if (kept_of(rows.longest, window) == rows.longest)
    return write(store, rows.example, rows.position, 0, both);
  for (int64_t i = 0; i < rows.count(); ++i) {
    const auto last = [&](const at::Tensor& all) {
      return all.slice(0, rows.offsets[i + 1] - kept_of(rows.length(i), window),
                       rows.offsets[i + 1]);
    };
    write(store, last(rows.example), last(rows.position), window, last(both));
  }
}

at::Tensor KeyValueCache::attend(size_t unit, const AttentionTensors& rows,
                                 const Attention& shape) {
  at::Tensor& store = stores_.at(unit);
  const int64_t count = positions_.numel();
  const int64_t length = kept_of(length_, shape.window);
  if (store.size(1) < length) store = at::constant_pad_nd(store, {0, 0, 0, 0, 0, kGrowth});
  write(store, at::arange(count, positions_.options()), positions_, shape.window,
        at::cat({rows.keys, rows.values}, 1));

  // The heads that share a key head stand where a longer pass would have its queries.
  const int64_t key_heads = rows.keys.size(1);
  const at::Tensor queries = rows.queries.unflatten(1, {key_heads, -1});
  const at::Tensor unwritten = at::arange(length, positions_.options()).gt(positions_.unsqueeze(1));
  at::Tensor bias = at::zeros({count, length}, queries.options())
                        .masked_fill_(unwritten, -std::numeric_limits<double>::infinity())
                        .view({count, 1, 1, length});
  if (rows.bias.defined()) {
    bias = bias.add(
        rows.bias.index_select(1, positions_).transpose(0, 1).unflatten(1, {key_heads, -1}));
  }
  const auto halves = store.narrow(1, 0, length).transpose(1, 2).chunk(2, 1);
  if (const double cap = shape.soft_cap; cap > 0 || shape.sinks != nullptr) {
    at::Tensor scores = queries.matmul(halves[0].mT()).to(at::kFloat).mul(shape.scale);
    scores = (cap > 0 ? scores.div(cap).tanh().mul(cap) : scores).add(bias);
    if (shape.sinks != nullptr) {
      const at::Tensor sinks = shape.sinks->value.to(at::kFloat).view({1, key_heads, -1, 1});
      scores = at::cat({scores, sinks.expand({count, -1, -1, -1})}, 3);
    }
    return scores.softmax(3)
        .narrow(3, 0, length)
        .to(store.scalar_type())
        .matmul(halves[1])
        .flatten(1, 2);
  }
  return at::scaled_dot_product_attention(queries, halves[0], halves[1], bias.contiguous(),
                                          /*dropout_p=*/0, /*is_causal=*/false, shape.scale)
      .flatten(1, 2)
      .contiguous();
}

}  // namespace riata
