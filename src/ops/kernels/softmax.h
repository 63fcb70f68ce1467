#pragma once

#include "ops/kernels/activation.h"
#include "ops/kernels/dropout.h"

namespace riata::kernels {

// The softmax of one head's block of attention scores, in place, with dropout. Given the gradient
// of that result, it also turns that into the scores' gradient, in place. Only a CPU runs it.
struct AttentionSoftmax {
  // Rows are padded to this, so that no loop ends in scalar steps.
  static constexpr int kRowAlignment = 16;

  int64_t items;  // queries
  int keys;
  int stride;
  bool causal;  // the block's last query then sees the last key
  int window;
  float soft_cap;
  int key_position;  // of the first key
  int64_t first_token;
  int64_t head;
  Dropout dropout;
  float* scores;
  float* grads;        // may be null
  float* slopes;       // room for a row
  float sink;          // minus infinity if there is none
  float* sink_shares;  // may be null; a query's is `heads` after the one before
  int64_t heads;

  template <typename Team>
  RIATA_KERNEL void run(int64_t query, const Team& team) const {
    const int seen = causal ? keys - static_cast<int>(items - query) + 1 : keys;
    const int n = (seen + kRowAlignment - 1) / kRowAlignment * kRowAlignment;
    const Dropout::Row mask = dropout.row(first_token + query, head);
    float* x = scores + query * stride;
    const auto zero = [](int, float& y) { y = 0; };
    if (soft_cap > 0) {
      team.each(
          seen,
          [&](int, float& y, float& slope) {
            const Point at = capped(y, soft_cap);
            y = at.value;
            slope = at.slope;
          },
          inout(x), out(slopes));
    }
    const auto hide = [](int, float& y) { y = -INFINITY; };
    team.each(n - seen, hide, out(x + seen));
    if (window > 0 && seen > window) team.each(seen - window, hide, out(x));
    const float top = fmaxf(team.max(n, [](int, float y) { return y; }, x), sink);
    const float of_sink = sink > -INFINITY ? exponential(sink - top) : 0;
    const float share =
        1 /
        (of_sink + team.sum(n, [&](int, float& y) { return y = exponential(y - top); }, inout(x)));
    if (sink_shares != nullptr) sink_shares[query * heads] = of_sink * share;
    const bool drops = dropout.token_keys != nullptr;
    if (grads != nullptr) {
      float* g = grads + query * stride;
      team.each(stride - seen, zero, out(g + seen));
      if (drops)
        team.each(n, [&](int i, float& grad) { grad *= mask(key_position + i); }, inout(g));
      const float mean =
          share * team.sum(n, [](int, float grad, float y) { return grad * y; }, g, x);
      team.each(
          n, [&](int, float& grad, float y) { grad = (grad - mean) * y * share; }, inout(g), x);
      if (soft_cap > 0)
        team.each(seen, [](int, float& grad, float slope) { grad *= slope; }, inout(g), slopes);
    }
    if (drops) {
      team.each(n, [&](int i, float& y) { y = y * share * mask(key_position + i); }, inout(x));
    } else {
      team.each(n, [&](int, float& y) { y *= share; }, inout(x));
    }
    team.each(stride - n, zero, out(x + n));
  }
};

}  // namespace riata::kernels
