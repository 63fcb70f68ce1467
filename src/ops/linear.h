// The operations that hold a matrix of weights. Their gradients go straight into its fp32 buffer.
#pragma once

#include "ops/scores.h"

namespace riata {

struct Linear {
  Parameter* weight = nullptr;  // [outputs, inputs]
  Parameter* bias = nullptr;    // may be null
  bool transposed = false;      // the weight is [inputs, outputs], as GPT-2 stores it

  [[nodiscard]] int64_t inputs() const { return weight->value.size(transposed ? 0 : 1); }
  [[nodiscard]] int64_t outputs() const { return weight->value.size(transposed ? 1 : 0); }
  [[nodiscard]] at::Tensor bias_value() const {
    return bias != nullptr ? bias->value : at::Tensor();
  }
  // Does nothing unless there is a bias, and it is trained.
  void add_bias_grad(const at::Tensor& out_grad) const;
};

Value linear(const Context& context, const Value& input, const Linear& layer);
// With its result worked out elsewhere, perhaps in fp32.
Value record_linear(const Context& context, const Value& input, const Linear& layer,
                    at::Tensor result);
// The layer's result, for a matmul to fill.
Value prepare_linear(const Context& context, const Value& input, const Linear& layer);

// One of LoRA's B matrices, [outputs, rank], and the first column that it adds to.
struct LoraOutput {
  Parameter* b;
  int64_t first_column;
};

// `narrow` has `rank` columns for each output. Adds `scale` times their matmuls to `base`, which
// it overwrites, so nothing else may have read that.
Value add_lora(const Context& context, const Value& base, const Value& narrow,
               const std::vector<LoraOutput>& outputs, double scale);

// The rows of `table` that `ids` name. As in PyTorch, the padding's row gets no gradient from this.
Value embed(const Context& context, const at::Tensor& ids, Parameter& table,
            int64_t padding_id = -1);
Value select_rows(const Context& context, const Value& input, const at::Tensor& rows);

// For each row: the token that it predicts, and its fp32 weight in the loss.
struct Labels {
  at::Tensor ids, weights;
  Judge judge;  // if it has one, that gives the weights, from the rows' log-probabilities
};

// The output layer.
struct Head {
  Linear layer;
  double soft_cap = 0;  // unless it is 0, a logit becomes cap * tanh(logit / cap)
};

// Without the padding. They have no gradient.
at::Tensor head_logits(const Value& input, const Head& head);

// The cross-entropy of `head`'s logits, weighted and summed over the rows of `input`, as an fp64
// scalar. Only a chunk of the logits ever exists, and the head's padding has no part in the loss.
// In training it also computes, at once, the gradients of `grad_scale` times that sum. With a judge
// the loss is that one's to tell, and nothing is returned.
at::Tensor head_loss(const Context& context, const Value& input, const Head& head,
                     const Labels& labels, double grad_scale, int64_t chunk_bytes = 0);

// The same for a classifier's logits, which only a judge can give a loss.
void judge_logits(const Context& context, const Value& logits, const Judge& judge,
                  double grad_scale);

}  // namespace riata
