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
           const AttentionTensors& rows) {
  store.flatten(0, 1).index_copy_(0, positions.add(sequences, store.size(1)),
                                  at::cat({rows.keys, rows.values}, 1));
}

}  // namespace

void KeyValueCache::advance(const at::Tensor& parents, at::Tensor positions, int64_t length) {
  positions_ = std::move(positions);
  length_ = length;
  for (auto& [unit, store] : stores_) {
    if (parents.defined()) store = store.index_select(0, parents);
    if (store.size(1) < length) store = at::constant_pad_nd(store, {0, 0, 0, 0, 0, kGrowth});
  }
}

void KeyValueCache::fill(size_t unit, const AttentionTensors& prompts, const Sequences& rows) {
  const at::Tensor& keys = prompts.keys;
  stores_[unit] = at::zeros({rows.count(), rows.longest + kGrowth, 2 * keys.size(1), keys.size(2)},
                            keys.options());
  write(stores_[unit], rows.example, rows.position, prompts);
}

at::Tensor KeyValueCache::attend(size_t unit, const AttentionTensors& rows, double scale) {
  const at::Tensor& store = stores_.at(unit);
  const int64_t count = positions_.numel();
  write(store, at::arange(count, positions_.options()), positions_, rows);

  // The heads that share a key head stand where a longer pass would have its queries.
  const int64_t key_heads = rows.keys.size(1);
  const at::Tensor queries = rows.queries.unflatten(1, {key_heads, -1});
  const at::Tensor unwritten =
      at::arange(length_, positions_.options()).gt(positions_.unsqueeze(1));
  at::Tensor bias = at::zeros({count, length_}, queries.options())
                        .masked_fill_(unwritten, -std::numeric_limits<double>::infinity())
                        .view({count, 1, 1, length_});
  if (rows.bias.defined()) {
    bias = bias.add(
        rows.bias.index_select(1, positions_).transpose(0, 1).unflatten(1, {key_heads, -1}));
  }
  const auto halves = store.narrow(1, 0, length_).transpose(1, 2).chunk(2, 1);
  return at::scaled_dot_product_attention(queries, halves[0], halves[1], bias.contiguous(),
                                          /*dropout_p=*/0, /*is_causal=*/false, scale)
      .flatten(1, 2)
      .contiguous();
}

}  // namespace riata
