// How attention learns where tokens stand.
#pragma once

#include "ops/context.h"

namespace riata {

// A rotary embedding.
struct Rotary {
  std::vector<float> frequencies;       // one for each pair of a head's elements that turns
  double magnitude = 1;                 // of the cosines and sines
  int64_t context = 0;                  // the length that the model first had, for the next two
  std::vector<float> long_frequencies;  // if any, those of an example that is longer
  double query_growth = 0;              // queries grow by this times the log of the contexts begun

  bool operator==(const Rotary&) const = default;
};

// What it does to each row. This is fp32 in every precision, since bf16 can't tell position 257
// from 256.
struct Rotation {
  at::Tensor cos_sin;      // the cosines, and then the sines
  at::Tensor query_scale;  // one column; may be undefined
};
Rotation rotation_of(const Rotary& rotary, const Sequences& rows, const at::Tensor& positions);

// Turns the first `heads` heads of each row, in place. With `backward` it is its own gradient.
void rotate(const at::Tensor& rows, int64_t heads, int64_t head_size, const at::Tensor& cos_sin,
            bool backward);

// Spreads [2 * length - 1, heads], a row for each offset of a key from a query in rising order,
// into a bias [heads, length, length].
Value bias_by_offset(const Context& context, const Value& offsets);

}  // namespace riata
