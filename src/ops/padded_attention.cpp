// The one place where Riata pads: a GPU's memory-efficient kernel takes a bias, and draws the same
// dropout in both passes, only for examples of one length.

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "ops/attention_kernels.h"
#include "ops/launch.h"

namespace riata {
namespace {

// Moves rows to and from [examples, heads, length, head size], filling the rest with zeros.
class Padding {
 public:
  // The kernel wants its bias's rows aligned to 16 elements, and heads to 8.
  Padding(const Sequences& rows, int64_t head_size)
      : examples_(rows.count()),
        length_(round_up(rows.longest, 16)),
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

at::Tensor padded_bias(const AttentionCall& call, const Padding& queries, const Padding& keys) {
  const AttentionTensors& in = call.inputs;
  // A causal query never looks as far as the padding.
  if (call.causal && !in.bias.defined()) return {};
  at::Tensor bias = keys.mask(in.queries.options());
  if (in.bias.defined()) {
    bias = bias.add(at::constant_pad_nd(
        in.bias, {0, keys.length() - in.bias.size(2), 0, queries.length() - in.bias.size(1)}));
  }
  return bias.expand({-1, in.queries.size(1), queries.length(), -1});
}

}  // namespace

AttentionResult padded_attention(const AttentionCall& call, const DenseAttention& dense) {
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
              grads.bias =
                  of_padded.bias.narrow(2, 0, bias.size(1)).narrow(3, 0, bias.size(2)).sum(0);
            }
            return grads;
          }};
}

}  // namespace riata
