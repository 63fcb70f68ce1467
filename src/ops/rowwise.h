// The operations that treat each row of [tokens, width] alone, each one fused kernel.
#pragma once

#include "ops/context.h"
#include "ops/kernels/activation.h"

namespace riata {

// LayerNorm, or RMSNorm if there is no bias.
struct Norm {
  Parameter* weight = nullptr;
  Parameter* bias = nullptr;
  double epsilon = 0;
  float offset = 0;  // added to the weight
};

Value drop(const Context& context, const Value& input, const Dropout& dropout);

Value scale(const Context& context, const Value& input, double factor);
// By a weight of one element, whose gradient is zero.
Value scale(const Context& context, const Value& input, Parameter& constant);

// residual + dropout(branch).
Value add(const Context& context, const Value& residual, const Value& branch,
          const Dropout& dropout = {});

Value normalize(const Context& context, const Value& input, const Norm& norm);

// Each run of so many columns on its own. The norm may have no weight.
Value normalize_runs(const Context& context, const Value& input, Norm norm, int64_t run);

// Adds dropout(branch) to `residual`, which it replaces, and returns the sum normalised.
Value add_normalize(const Context& context, Value& residual, const Value& branch,
                    const Dropout& dropout, const Norm& norm);

Value tanh(const Context& context, const Value& input);

// `input` times the sigmoid of `logits`, which has as many columns, or one.
Value gate_rows(const Context& context, const Value& input, const Value& logits);

using kernels::Activation;

// With `gated`, the function of each row's left half times its right half.
Value activate(const Context& context, const Value& input, Activation function, bool gated = false);

}  // namespace riata
