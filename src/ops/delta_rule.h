// The gated delta rule (Yang, Kautz and Hatamizadeh, 2024). Each head has a state S, [key size,
// value size], and for each row in turn:
//
//   S *= e^log_decay;  S += rate * key^T (value - key S);  output = query S / sqrt(key size)
//
// Queries and keys are first scaled to length one. All arithmetic is in fp32.
#pragma once

#include <ATen/core/Tensor.h>

namespace riata {

// Each is [rows, heads, size]. The first two may have fewer heads, and the last two have size one.
struct DeltaTensors {
  at::Tensor queries, keys, values, log_decays, rates;
};

// A log decay that wipes the state, as at the start of an example.
inline constexpr double kForgetAll = -1e4;

// The plain recurrence, for one row of each sequence. It updates `states`, [rows, heads, key size,
// value size], and returns the outputs.
at::Tensor delta_step(const DeltaTensors& in, const at::Tensor& states);

// The same for the rows of one sequence, from a state of zeros, by matmuls over chunks of rows.
// Fills `out`, and returns a state for every few chunks. The last of them is the final one.
at::Tensor delta_scan(const DeltaTensors& in, const at::Tensor& out);

// Fills `grads`. `states` are those that the scan returned.
void delta_scan_backward(const DeltaTensors& in, const at::Tensor& states,
                         const at::Tensor& out_grad, const DeltaTensors& grads);

}  // namespace riata
