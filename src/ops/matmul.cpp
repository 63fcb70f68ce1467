#include "ops/matmul.h"

#include <ATen/ops/addmm.h>

#include <algorithm>

#include "base/error.h"
#include "ops/cpu/matmul.h"
#include "ops/dry_run.h"

namespace riata {
namespace {

// Copying a panel doesn't pay for fewer rows or columns than these.
constexpr int64_t kFewestForOwnMatmul = 16;

Factor factor(const at::Tensor& matrix) {
  if (matrix.stride(0) != 1 && matrix.stride(1) != 1) throw Error("a matrix has gaps both ways");
  return {matrix.const_data_ptr<float>(), matrix.stride(0), matrix.stride(1)};
}

}  // namespace

void matmul(at::Tensor out, const at::Tensor& a, const at::Tensor& b, const at::Tensor& start,
            double scale) {
  const int beta = start.defined() ? 1 : 0;
  if (!is_gpu(a.device()) && a.scalar_type() != at::kFloat) {
    // Without special instructions, 16-bit matmuls on a CPU are up to 80 times slower.
    const at::Tensor wide = out.to(at::kFloat);
    const bool has_bias = start.defined() && !start.is_same(out);
    matmul(wide, a.to(at::kFloat), b.to(at::kFloat),
           has_bias ? start.to(at::kFloat) : (start.defined() ? wide : start), scale);
    out.copy_(wide);
    return;
  }
  flops().done += 2 * static_cast<double>(out.numel()) * static_cast<double>(a.size(1));
  if (out.is_meta()) return;
  if (a.is_cpu() && std::min(out.size(0), out.size(1)) >= kFewestForOwnMatmul && a.size(1) > 0) {
    matmul_on_cpu({.rows = out.size(0),
                   .columns = out.size(1),
                   .depth = a.size(1),
                   .a = factor(a),
                   .b = factor(b),
                   .out = out.data_ptr<float>(),
                   .out_stride = out.stride(0),
                   .start = start.defined() ? factor(start.expand_as(out)) : Factor{},
                   .scale = static_cast<float>(scale)});
  } else if (out.scalar_type() != a.scalar_type()) {
    at::addmm_out(out, out, a, b, out.scalar_type(), beta, scale);
  } else {
    at::addmm_out(out, start.defined() ? start : out, a, b, beta, scale);
  }
}

}  // namespace riata
