// The operations that hold a matrix of weights. Their gradients go straight into its fp32 buffer.
#pragma once

#include "ops/context.h"

namespace riata {

struct Linear {
  Parameter* weight = nullptr;  // [outputs, inputs]
  Parameter* bias = nullptr;    // may be null
  bool transposed = false;      // the weight is [inputs, outputs], as GPT-2 stores it
};

Value linear(const Context& context, const Value& input, const Linear& layer);

// Adds the product of `input` and a matrix [outputs, inputs] to `base`, from column `first` on.
// It overwrites `base`, which nothing else may have read.
Value add_linear(const Context& context, const Value& base, int64_t first, const Value& input,
                 Parameter& matrix);

// The rows of `table` that `ids` name. As in PyTorch, the padding's row gets no gradient from this.
Value embed(const Context& context, const at::Tensor& ids, Parameter& table,
            int64_t padding_id = -1);
Value select_rows(const Context& context, const Value& input, const at::Tensor& rows);

// The most that head_loss gives to logits, unless it is told otherwise.
constexpr int64_t logit_chunk_bytes(bool on_gpu) { return int64_t{on_gpu ? 512 : 128} << 20; }

// The cross-entropy of `head`'s logits, summed over the rows of `input`, as an fp64 scalar. Only a
// chunk of the logits ever exists. In training it also computes, at once, the gradients of
// `grad_scale` times that sum.
at::Tensor head_loss(const Context& context, const Value& input, const Linear& head,
                     const at::Tensor& labels, double grad_scale, int64_t chunk_bytes = 0);

}  // namespace riata
