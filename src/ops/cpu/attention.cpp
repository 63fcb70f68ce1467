// LibTorch's CPU flash kernel has no dropout and no gradient for a bias, so this stands in for it.

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>

#include "ops/attention_kernels.h"
#include "ops/cpu/matmul.h"
#include "ops/launch.h"

namespace riata {
namespace {

// Some queries of one head and example, the keys that they see, and room for their scores.
struct Block {
  int64_t head, key_head;
  int64_t first_query, queries, first_key, keys;
  int64_t position, key_position;  // of the first query, and of the first key
  float* scores;
  float* score_grads;
  float* spare_row;

  [[nodiscard]] int64_t stride() const {
    return round_up(keys, kernels::AttentionSoftmax::kRowAlignment);
  }
  [[nodiscard]] Factor of_queries(const at::Tensor& rows) const {
    return matrix(rows, first_query, head);
  }
  [[nodiscard]] Factor of_keys(const at::Tensor& rows) const {
    return matrix(rows, first_key, key_head);
  }
  [[nodiscard]] Factor of_bias(const at::Tensor& bias) const {
    if (!bias.defined()) return {};
    return Factor{bias.const_data_ptr<float>() + head * bias.stride(0), bias.stride(1)}.from(
        position, 0);
  }

 private:
  static Factor matrix(const at::Tensor& rows, int64_t first, int64_t of_head) {
    return {rows.const_data_ptr<float>() + first * rows.stride(0) + of_head * rows.stride(1),
            rows.stride(0)};
  }
};

// Blocks that add to the same gradient stay on one thread, in order.
void for_each_block(const AttentionCall& call, const std::function<void(const Block&)>& work) {
  const std::vector<int64_t>& queries = call.query_rows.offsets;
  const std::vector<int64_t>& keys = call.key_rows.offsets;
  const int64_t examples = call.query_rows.count();
  const int64_t key_heads = call.inputs.keys.size(1);
  const int64_t group = call.inputs.queries.size(1) / key_heads;
  const int64_t together = call.bias_needs_grad ? examples : 1;
  const int64_t row =
      round_up(call.window > 0 ? call.window + kQueriesInBlock : call.key_rows.longest,
               kernels::AttentionSoftmax::kRowAlignment);
  const int64_t room = kQueriesInBlock * row;
  // Ranks with different numbers of threads must still agree on a layout.
  const at::Device device = call.inputs.keys.device();
  const at::Tensor scratch =
      at::empty({device.is_meta() ? 1 : at::get_num_threads(), 2 * room + row}, device);
  if (device.is_meta()) return;
  at::parallel_for(0, key_heads * examples / together, 1, [&](int64_t begin, int64_t end) {
    float* scores = scratch.data_ptr<float>() + scratch.size(1) * at::get_thread_num();
    for (int64_t task = begin * together; task < end * together; ++task) {
      const int64_t key_head = task / examples;
      const int64_t i = task % examples;
      for (int64_t head = key_head * group; head < (key_head + 1) * group; ++head) {
        for (int64_t first = queries[i]; first < queries[i + 1]; first += kQueriesInBlock) {
          const int64_t count = std::min(kQueriesInBlock, queries[i + 1] - first);
          const int64_t position = first - queries[i];
          const int64_t start = call.first_seen(position);
          work({head, key_head, first, count, keys[i] + start,
                call.causal ? position + count - start : keys[i + 1] - keys[i], position, start,
                scores, scores + room, scores + 2 * room});
        }
      }
    }
  });
}

AttentionTensors converted(AttentionTensors tensors, at::ScalarType type) {
  for (at::Tensor* tensor : {&tensors.queries, &tensors.keys, &tensors.values, &tensors.bias}) {
    if (tensor->defined()) *tensor = tensor->to(type);
  }
  return tensors;
}

// The results of attention's matmuls are all in tensors or scratch that this file has made.
float* writable(const Factor& matrix) { return const_cast<float*>(matrix.data); }

void block_matmul(const Factor& out, std::array<int64_t, 3> sizes, const Factor& a, const Factor& b,
                  const Factor& start = {}, double scale = 1) {
  const auto [rows, columns, depth] = sizes;
  matmul_on_cpu({rows, columns, depth, a, b, writable(out), out.row_stride, start,
                 static_cast<float>(scale)});
}

// The block's probabilities after dropout. Their gradient, if given, becomes that of the scores.
Factor probabilities(const AttentionCall& call, const AttentionTensors& in, const Block& block,
                     float* grads, const at::Tensor& sink_shares = {}) {
  const int64_t heads = in.queries.size(1);
  const Factor scores{block.scores, block.stride()};
  block_matmul(scores, {block.queries, block.keys, in.keys.size(2)}, block.of_queries(in.queries),
               block.of_keys(in.keys).transposed(), block.of_bias(in.bias), call.scale);
  kernels::run_on_cpu(
      {.items = block.queries,
       .keys = static_cast<int>(block.keys),
       .stride = static_cast<int>(block.stride()),
       .causal = call.causal,
       .window = static_cast<int>(call.window),
       .soft_cap = static_cast<float>(call.soft_cap),
       .key_position = static_cast<int>(block.key_position),
       .first_token = block.first_query,
       .head = block.head,
       .dropout = call.dropout.for_kernel(),
       .scores = block.scores,
       .grads = grads,
       .slopes = block.spare_row,
       .sink = call.sinks.defined() ? pointer<float>(call.sinks)[block.head] : -INFINITY,
       .sink_shares = sink_shares.defined()
                          ? pointer<float>(sink_shares) + block.first_query * heads + block.head
                          : nullptr,
       .heads = heads});
  return scores;
}

void add_rows(const Factor& sum, const Factor& part, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    float* to = writable(sum.from(row, 0));
    const float* from = part.from(row, 0).data;
#pragma omp simd
    for (int64_t column = 0; column < columns; ++column) to[column] += from[column];
  }
}

AttentionTensors cpu_backward(const AttentionCall& call, const at::Tensor& out_grad) {
  const AttentionTensors in = converted(call.inputs, at::kFloat);
  const at::Tensor upstream = out_grad.to(at::kFloat).contiguous();
  const int64_t size = in.keys.size(2);
  const at::TensorOptions fp32 = upstream.options();
  AttentionTensors grads{at::empty(in.queries.sizes(), fp32), at::zeros(in.keys.sizes(), fp32),
                         at::zeros(in.values.sizes(), fp32)};
  if (call.bias_needs_grad) grads.bias = at::zeros(in.bias.sizes(), fp32);
  for_each_block(call, [&](const Block& block) {
    const int64_t queries = block.queries;
    const int64_t keys = block.keys;
    const Factor of_output = block.of_queries(upstream);
    const Factor of_scores{block.score_grads, block.stride()};
    const Factor of_keys = block.of_keys(grads.keys);
    const Factor of_values = block.of_keys(grads.values);
    block_matmul(of_scores, {queries, keys, size}, of_output,
                 block.of_keys(in.values).transposed());
    const Factor weights = probabilities(call, in, block, block.score_grads);
    block_matmul(of_values, {keys, size, queries}, weights.transposed(), of_output, of_values);
    block_matmul(of_keys, {keys, size, queries}, of_scores.transposed(),
                 block.of_queries(in.queries), of_keys, call.scale);
    block_matmul(block.of_queries(grads.queries), {queries, size, keys}, of_scores,
                 block.of_keys(in.keys), {}, call.scale);
    if (call.bias_needs_grad) add_rows(block.of_bias(grads.bias), of_scores, queries, keys);
  });
  return converted(grads, out_grad.scalar_type());
}

}  // namespace

AttentionResult blocked_attention(const AttentionCall& call) {
  const auto forward = [&](const at::Tensor& out, const at::Tensor& shares) {
    const AttentionTensors in = converted(call.inputs, at::kFloat);
    for_each_block(call, [&](const Block& block) {
      block_matmul(block.of_queries(out), {block.queries, in.keys.size(2), block.keys},
                   probabilities(call, in, block, nullptr, shares), block.of_keys(in.values));
    });
  };
  return attend_plainly(call, at::kFloat, forward, cpu_backward);
}

}  // namespace riata
