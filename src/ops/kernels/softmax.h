#pragma once

#include "ops/kernels/dropout.h"

namespace riata::kernels {

// The softmax of one head's block of attention scores, in place, with dropout. Given the gradient
// of that result, it also turns that into the scores' gradient, in place.
struct AttentionSoftmax {
  // Rows are padded to this, so that no loop ends in scalar steps.
  static constexpr int kRowAlignment = 16;

  int64_t items;  // queries
  int keys;
  int stride;
  bool causal;  // the block's last query then sees the last key
  int64_t first_token;
  int64_t head;
  Dropout dropout;
  float* scores;
  float* grads;  // may be null

  template <typename Team>
  RIATA_KERNEL void run(int64_t query, const Team& team) const {
    const int seen = causal ? keys - static_cast<int>(items - query) + 1 : keys;
    const int n = (seen + kRowAlignment - 1) / kRowAlignment * kRowAlignment;
    const Dropout::Row mask = dropout.row(first_token + query, head);
    float* x = scores + query * stride;
    team.store(n - seen, x + seen, [](int) { return -INFINITY; });
    const float top = team.max(n, [&](int i) { return x[i]; });
    const float share = 1 / team.sum(n, [&](int i) { return x[i] = exponential(x[i] - top); });
    if (grads != nullptr) {
      float* g = grads + query * stride;
      team.store(stride - seen, g + seen, [](int) { return 0.0F; });
      if (dropout.token_keys != nullptr) team.store(n, g, [&](int i) { return g[i] * mask(i); });
      const float mean = share * team.sum(n, [&](int i) { return g[i] * x[i]; });
      team.store(n, g, [&](int i) { return (g[i] - mean) * x[i] * share; });
    }
    if (dropout.token_keys != nullptr) {
      team.store(n, x, [&](int i) { return x[i] * share * mask(i); });
    } else {
      team.store(n, x, [&](int i) { return x[i] * share; });
    }
    team.store(stride - n, x + n, [](int) { return 0.0F; });
  }
};

}  // namespace riata::kernels
