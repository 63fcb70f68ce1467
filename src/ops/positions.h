// How attention learns where tokens stand.
#pragma once

#include "ops/context.h"

namespace riata {

// The cosines and then the sines of each position times each frequency. They are fp32 in every
// precision, since bf16 can't tell position 257 from 256.
at::Tensor rotary_cos_sin(const at::Tensor& positions, const std::vector<float>& frequencies);

// Turns the first `heads` heads of each row, in place; `backward` undoes it.
void rotate(const at::Tensor& rows, int64_t heads, const at::Tensor& cos_sin, bool backward);

// Spreads [2 * length - 1, heads], a row for each offset of a key from a query in rising order,
// into a bias [heads, length, length].
Value bias_by_offset(const Context& context, const Value& offsets);

}  // namespace riata
