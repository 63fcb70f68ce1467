// The one place where Riata pads: a GPU's memory-efficient kernel takes a bias, and draws the same
// dropout in both passes, only for examples of one length.

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <array>
#include <limits>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"
#include "ops/attention_kernels.h"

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

// The end of the run of examples from `first` that padding makes at most twice as large, and that
// has at most `most_scores` in each head, unless it is one example.
int64_t end_of_run(const AttentionCall& call, int64_t first, int64_t most_scores) {
  struct Side {
    const Sequences& rows;
    int64_t longest = 0;
    int64_t total = 0;
  };
  std::array sides{Side{call.query_rows}, Side{call.key_rows}};
  for (int64_t next = first; next < call.query_rows.count(); ++next) {
    const int64_t examples = next + 1 - first;
    for (Side& side : sides) {
      const int64_t length = padded_length(side.rows.length(next));
      side.longest = std::max(side.longest, length);
      side.total += length;
      if (side.longest * examples > 2 * side.total) return next;
    }
    if (examples > 1 && examples * sides[0].longest * sides[1].longest > most_scores) return next;
  }
  return call.query_rows.count();
}

// Holds only what padding and the dense kernel read.
Sequences examples_of(const Sequences& all, int64_t first, int64_t end) {
  Sequences run{.key = random_key(all.key, first)};
  for (int64_t i = first; i < end; ++i) {
    run.offsets.push_back(all.offsets[i + 1] - all.offsets[first]);
    run.longest = std::max(run.longest, all.length(i));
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

AttentionCall heads_of(const AttentionCall& all, int64_t first, int64_t end) {
  const AttentionTensors& in = all.inputs;
  AttentionCall some = all;
  some.inputs = {in.queries.slice(1, first, end), in.keys.slice(1, first, end),
                 in.values.slice(1, first, end),
                 in.bias.defined() ? in.bias.slice(0, first, end) : in.bias};
  some.query_rows.key = random_key(all.query_rows.key, first);
  return some;
}

enum Axis : uint8_t { kRows, kHeads };

// The result of a call that was cut into `parts`. Runs of examples share one bias.
AttentionResult joined(const std::vector<AttentionResult>& parts, Axis axis) {
  std::vector<at::Tensor> outputs;
  std::vector<int64_t> sizes;
  std::vector<decltype(AttentionResult::backward)> rules;
  for (const AttentionResult& part : parts) {
    outputs.push_back(part.out);
    sizes.push_back(part.out.size(axis));
    rules.push_back(part.backward);
  }
  return {at::cat(outputs, axis), [=](const at::Tensor& out_grad) {
            std::vector<at::Tensor> queries, keys, values, biases;
            for (const at::Tensor& upstream : out_grad.split_with_sizes(sizes, axis)) {
              const AttentionTensors grads = rules[queries.size()](upstream);
              queries.push_back(grads.queries);
              keys.push_back(grads.keys);
              values.push_back(grads.values);
              if (!grads.bias.defined()) continue;
              if (axis == kHeads || biases.empty()) {
                biases.push_back(grads.bias);
              } else {
                biases[0] = biases[0].add(grads.bias);
              }
            }
            return AttentionTensors{
                at::cat(queries, axis), at::cat(keys, axis), at::cat(values, axis),
                biases.size() > 1 ? at::cat(biases) : (biases.empty() ? at::Tensor() : biases[0])};
          }};
}

// A run has too many scores only if it is one long example, whose heads then go in turns.
AttentionResult attend_run(const AttentionCall& call, const DenseAttention& dense,
                           int64_t most_scores) {
  const int64_t heads = call.inputs.queries.size(1);
  const int64_t at_once =
      most_scores / padded_length(call.query_rows.longest) / padded_length(call.key_rows.longest);
  if (at_once >= heads) return pad_together(call, dense);
  if (at_once == 0) {
    throw InputError(
        "an example of {} tokens is too long for dropout in this model's attention on a GPU; lower "
        "--max-length, or pass --dropout 0",
        std::max(call.query_rows.longest, call.key_rows.longest));
  }
  std::vector<AttentionResult> parts;
  for (int64_t first = 0; first < heads; first += at_once) {
    parts.push_back(pad_together(heads_of(call, first, first + at_once), dense));
  }
  return joined(parts, kHeads);
}

}  // namespace

// One long example among many short ones would multiply the time and memory. A micro-batch comes
// longest first, so a few runs of similar lengths cover it.
AttentionResult padded_attention(const AttentionCall& call, const DenseAttention& dense,
                                 int64_t most_scores) {
  if (call.dropout.rate == 0) most_scores = std::numeric_limits<int64_t>::max();
  std::vector<AttentionResult> runs;
  for (int64_t first = 0, end = 0; first < call.query_rows.count(); first = end) {
    end = end_of_run(call, first, most_scores / call.inputs.queries.size(1));
    if (end - first == call.query_rows.count()) return attend_run(call, dense, most_scores);
    runs.push_back(attend_run(examples_of(call, first, end), dense, most_scores));
  }
  return joined(runs, kRows);
}

}  // namespace riata
