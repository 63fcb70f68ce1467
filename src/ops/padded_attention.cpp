// The one place where Riata pads: a GPU's memory-efficient kernel takes a bias, and draws the same
// dropout in both passes, only for examples of one length.

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/random.h"
#include "ops/attention_kernels.h"
#include "ops/launch.h"

namespace riata {
namespace {

// The kernel wants its bias's rows aligned to 16 elements.
int64_t padded_length(int64_t length) { return round_up(length, 16); }

// Moves rows to and from [examples, heads, length, head size], filling the rest with zeros.
class Padding {
 public:
  // The kernel wants heads aligned to 8 elements.
  Padding(const Sequences& rows, int64_t head_size)
      : examples_(rows.count()),
        length_(padded_length(rows.longest)),
        head_size_(head_size),
        places_(rows.position.add(rows.example, length_)) {}

  [[nodiscard]] int64_t length() const { return length_; }

  [[nodiscard]] at::Tensor pad(const at::Tensor& rows) const {
    const at::Tensor padded =
        at::zeros({examples_ * length_, rows.size(1), round_up(head_size_, 8)}, rows.options());
    padded.narrow(2, 0, head_size_).index_copy_(0, places_, rows);
    return padded.unflatten(0, {examples_, length_}).transpose(1, 2);
  }

  [[nodiscard]] at::Tensor unpad(const at::Tensor& padded) const {
    return padded.transpose(1, 2).flatten(0, 1).narrow(2, 0, head_size_).index_select(0, places_);
  }

  // [examples, 1, 1, length]: 0 at a token, and minus infinity elsewhere.
  [[nodiscard]] at::Tensor mask(const at::TensorOptions& options) const {
    return at::zeros({examples_ * length_}, options)
        .fill_(-std::numeric_limits<double>::infinity())
        .index_fill_(0, places_, 0)
        .view({examples_, 1, 1, length_});
  }

 private:
  int64_t examples_;
  int64_t length_;
  int64_t head_size_;
  at::Tensor places_;
};

// Cuts the last two dimensions, or fills them up with zeros.
at::Tensor resized(const at::Tensor& bias, int64_t queries, int64_t keys) {
  return at::constant_pad_nd(bias, {0, keys - bias.size(-1), 0, queries - bias.size(-2)});
}

at::Tensor padded_bias(const AttentionCall& call, const Padding& queries, const Padding& keys) {
  const AttentionTensors& in = call.inputs;
  // A causal query never looks as far as the padding.
  if (call.causal && !in.bias.defined()) return {};
  at::Tensor bias = keys.mask(in.queries.options());
  if (in.bias.defined()) bias = bias.add(resized(in.bias, queries.length(), keys.length()));
  return bias.expand({-1, in.queries.size(1), queries.length(), -1});
}

AttentionResult pad_together(const AttentionCall& call, const DenseAttention& dense) {
  const AttentionTensors& in = call.inputs;
  const Padding queries(call.query_rows, in.queries.size(2));
  const Padding keys(call.key_rows, in.keys.size(2));
  AttentionCall padded = call;
  padded.inputs = {queries.pad(in.queries), keys.pad(in.keys), keys.pad(in.values),
                   padded_bias(call, queries, keys)};
  AttentionResult result = dense(padded);
  return {queries.unpad(result.out),
          [queries, keys, bias = call.bias_needs_grad ? in.bias : at::Tensor(),
           backward = std::move(result.backward)](const at::Tensor& out_grad) {
            const AttentionTensors of_padded = backward(queries.pad(out_grad));
            AttentionTensors grads{queries.unpad(of_padded.queries), keys.unpad(of_padded.keys),
                                   keys.unpad(of_padded.values)};
            if (bias.defined()) {
              grads.bias = resized(of_padded.bias.sum(0), bias.size(1), bias.size(2));
            }
            return grads;
          }};
}

// The end of the run of examples from `first` that padding makes at most twice as large.
int64_t end_of_run(const Sequences& rows, int64_t first) {
  int64_t longest = 0;
  int64_t total = 0;
  for (int64_t next = first; next < rows.count(); ++next) {
    const int64_t length = padded_length(rows.offsets[next + 1] - rows.offsets[next]);
    longest = std::max(longest, length);
    total += length;
    if (longest * (next + 1 - first) > 2 * total) return next;
  }
  return rows.count();
}

// Holds only what padding and the dense kernel read.
Sequences examples_of(const Sequences& all, int64_t first, int64_t end) {
  Sequences run{.key = random_key(all.key, first)};
  for (int64_t i = first; i < end; ++i) {
    run.offsets.push_back(all.offsets[i + 1] - all.offsets[first]);
    run.longest = std::max(run.longest, all.offsets[i + 1] - all.offsets[i]);
  }
  run.example = all.example.narrow(0, all.offsets[first], run.rows()).sub(first);
  run.position = all.position.narrow(0, all.offsets[first], run.rows());
  return run;
}

AttentionCall examples_of(const AttentionCall& all, int64_t first, int64_t end) {
  const auto rows = [&](const at::Tensor& tensor, const Sequences& sequences) {
    return tensor.slice(0, sequences.offsets[first], sequences.offsets[end]);
  };
  AttentionCall run = all;
  run.inputs = {rows(all.inputs.queries, all.query_rows), rows(all.inputs.keys, all.key_rows),
                rows(all.inputs.values, all.key_rows), all.inputs.bias};
  run.query_rows = examples_of(all.query_rows, first, end);
  run.key_rows = examples_of(all.key_rows, first, end);
  return run;
}

struct Run {
  int64_t first_row;
  int64_t rows;
  decltype(AttentionResult::backward) backward;
};

AttentionTensors joined_grads(const std::vector<Run>& runs, const at::Tensor& out_grad) {
  std::vector<at::Tensor> queries, keys, values;
  at::Tensor bias;
  for (const Run& run : runs) {
    const AttentionTensors grads = run.backward(out_grad.narrow(0, run.first_row, run.rows));
    queries.push_back(grads.queries);
    keys.push_back(grads.keys);
    values.push_back(grads.values);
    bias = bias.defined() ? bias.add(grads.bias) : grads.bias;
  }
  return {at::cat(queries), at::cat(keys), at::cat(values), bias};
}

}  // namespace

// One long example among many short ones would multiply the time and memory. A micro-batch comes
// longest first, so a few runs of similar lengths cover it.
AttentionResult padded_attention(const AttentionCall& call, const DenseAttention& dense) {
  std::vector<Run> runs;
  std::vector<at::Tensor> outputs;
  for (int64_t first = 0, end = 0; first < call.query_rows.count(); first = end) {
    end = std::min(end_of_run(call.query_rows, first), end_of_run(call.key_rows, first));
    if (end - first == call.query_rows.count()) return pad_together(call, dense);
    const AttentionResult result = pad_together(examples_of(call, first, end), dense);
    runs.push_back({call.query_rows.offsets[first], result.out.size(0), result.backward});
    outputs.push_back(result.out);
  }
  return {at::cat(outputs),
          [runs](const at::Tensor& out_grad) { return joined_grads(runs, out_grad); }};
}

}  // namespace riata
