#include "ops/cpu/matmul.h"

#include <ATen/Parallel.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randn.h>
#include <gtest/gtest.h>

#include <random>

namespace riata {
namespace {

Factor factor(const at::Tensor& matrix) {
  return {matrix.const_data_ptr<float>(), matrix.stride(0), matrix.stride(1)};
}

// A view among NaNs, so that reading past its edge spoils the result.
at::Tensor fenced(int64_t rows, int64_t columns, bool transposed) {
  if (transposed) return fenced(columns, rows, false).t();
  const at::Tensor view =
      at::full({rows + 2, columns + 3}, NAN).narrow(0, 1, rows).narrow(1, 1, columns);
  return view.copy_(at::randn({rows, columns}));
}

TEST(Matmul, AgreesWithLibTorchAtEveryEdgeAndVectorWidth) {
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const int threads = at::get_num_threads();
  for (int trial = 0; trial < 120; ++trial) {
    // One dimension in turn is long enough to cross panels.
    const int64_t rows = 1 + below(trial % 3 == 0 ? 2000 : 70);
    const int64_t columns = 1 + below(trial % 3 == 1 ? 900 : 70);
    const int64_t depth = 1 + below(trial % 3 == 2 ? 1300 : 70);
    const at::Tensor a = fenced(rows, depth, below(2) == 0);
    const at::Tensor b = fenced(depth, columns, below(2) == 0);
    const at::Tensor before = at::randn({rows + 1, columns + 1});
    const at::Tensor bias = at::randn({columns}).expand({rows, columns});
    const int64_t start = below(3);
    at::Tensor expected = before.to(at::kDouble);
    const at::Tensor changed = expected.narrow(0, 0, rows).narrow(1, 0, columns);
    if (start != 0) changed.copy_(bias.mul(start - 1));
    changed.add_(a.to(at::kDouble).mm(b.to(at::kDouble)), 0.5);

    for (int lanes = 4; lanes <= widest_vectors(); lanes *= 2) {
      const auto result = [&](int on_threads) {
        at::set_num_threads(on_threads);
        at::Tensor out = before.clone();
        const Factor starts[] = {factor(out), {}, factor(bias)};
        matmul_on_cpu({rows, columns, depth, factor(a), factor(b), out.data_ptr<float>(),
                       out.stride(0), starts[start], 0.5},
                      lanes);
        return out;
      };
      SCOPED_TRACE(testing::Message() << "trial " << trial << ", " << lanes << " lanes");
      const at::Tensor alone = result(1);
      ASSERT_TRUE(at::allclose(alone.to(at::kDouble), expected, 1e-5, 1e-4));
      ASSERT_TRUE(result(3).equal(alone));
    }
  }
  at::set_num_threads(threads);
}

}  // namespace
}  // namespace riata
