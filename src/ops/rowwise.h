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

// residual + dropout(branch).
Value add(const Context& context, const Value& residual, const Value& branch,
          const Dropout& dropout = {});

Value normalize(const Context& context, const Value& input, const Norm& norm);

// Each of `spans` takes the next so many columns, and normalises them in runs of its weight's size.
// Any further columns pass through.
struct NormedColumns {
  Norm norm;
  int64_t columns = 0;
};
Value normalize_columns(const Context& context, const Value& input,
                        const std::vector<NormedColumns>& spans);

// Adds dropout(branch) to `residual`, which it replaces, and returns the sum normalised.
Value add_normalize(const Context& context, Value& residual, const Value& branch,
                    const Dropout& dropout, const Norm& norm);

Value tanh(const Context& context, const Value& input);

// Each row of `input` times the sigmoid of its one element of `logits`.
Value gate_rows(const Context& context, const Value& input, const Value& logits);

// The even columns, and then the odd ones.
Value deinterleave(const Context& context, const Value& input);

using kernels::Activation;

// With `gated`, the function of each row's left half times its right half.
Value activate(const Context& context, const Value& input, Activation function, bool gated = false);

}  // namespace riata
