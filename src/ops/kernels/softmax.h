#pragma once

#include "ops/kernels/dropout.h"

namespace riata::kernels {

// The softmax of a block of attention scores [heads, queries, keys], in place, with dropout.
// Given the gradient of that result, it also turns that into the scores' gradient, in place.
struct AttentionSoftmax {
  int64_t items;  // heads * queries
  int queries;
  int keys;
  bool causal;  // the block's last query then sees the last key
  int64_t first_token;
  Dropout dropout;
  float* scores;
  float* grads;  // may be null

  template <typename Team>
  RIATA_KERNEL void run(int64_t row, const Team& team) const {
    const auto query = static_cast<int>(row % queries);
    const int seen = causal ? keys - queries + query + 1 : keys;
    const Dropout::Row mask = dropout.row(first_token + query, row / queries);
    float* x = scores + row * keys;
    const float top = team.max(seen, [&](int i) { return x[i]; });
    team.store(seen, x, [&](int i) { return exponential(x[i] - top); });
    const float share = 1 / team.sum(seen, [&](int i) { return x[i]; });
    if (grads != nullptr) {
      float* g = grads + row * keys;
      team.store(seen, g, [&](int i) { return g[i] * mask(i); });
      const float mean = share * team.sum(seen, [&](int i) { return g[i] * x[i]; });
      team.store(seen, g, [&](int i) { return (g[i] - mean) * x[i] * share; });
      team.store(keys - seen, g + seen, [](int) { return 0.0F; });
    }
    team.store(seen, x, [&](int i) { return x[i] * share * mask(i); });
    team.store(keys - seen, x + seen, [](int) { return 0.0F; });
  }
};

}  // namespace riata::kernels
