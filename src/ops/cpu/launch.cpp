// Runs kernels on the CPU.

#include <ATen/Parallel.h>

#include <limits>

#include "ops/cpu/vectors.h"
#include "ops/kernels/list.h"
#include "ops/kernels/pack.h"

namespace riata::kernels {
namespace {

// The compiler makes the vectors, from loops over single elements.
struct Lanes : RowsInMemory {
  template <typename... Loop>
  void each(int n, Loop... loop) const {
#pragma omp simd
    for (int i = 0; i < n; ++i) on_element(i, loop...);
  }

  template <typename Function>
  void split(int groups, int /*n*/, Function f) const {
    for (int group = 0; group < groups; ++group) f(group, *this);
  }

  template <typename Function>
  void once(Function f) const {
    f();
  }

  template <typename... Loop>
  [[nodiscard]] float sum(int n, Loop... loop) const {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < n; ++i) total += on_element(i, loop...);
    return total;
  }

  template <typename... Loop>
  [[nodiscard]] float max(int n, Loop... loop) const {
    float top = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : top)
    for (int i = 0; i < n; ++i) {
      const float value = on_element(i, loop...);
      top = value > top ? value : top;
    }
    return top;
  }

  // The row is in the cache by the second pass, which is cheaper than rescaling on the way.
  template <typename Function, typename... Operands>
  [[nodiscard]] Exponentials exponentials(int n, Function f, Operands... operands) const {
    const float top = max(n, f, operands...);
    const auto weight = [&](int i, auto... x) { return exponential(f(i, x...) - top); };
    return {top, sum(n, weight, operands...)};
  }

 private:
  template <typename... Loop>
  static float on_element(int i, const Loop&... loop) {
    return on_pack<1>(i, loop...).at[0];
  }
};

template <typename K>
void run_items(const K& kernel, int64_t begin, int64_t end) {
  with_vectors(widest_vectors(), [kernel, begin, end]<int>() {
    for (int64_t item = begin; item < end; ++item) kernel.run(item, Lanes{});
  });
}

}  // namespace

void launch_on_cpu(const Kernel& kernel) {
  constexpr int64_t kFewestItemsForAThread = 8;
  std::visit(
      [](const auto& chosen) {
        at::parallel_for(0, chosen.items, kFewestItemsForAThread,
                         [&](int64_t begin, int64_t end) { run_items(chosen, begin, end); });
      },
      kernel.chosen);
}

void run_on_cpu(const AttentionSoftmax& kernel) { run_items(kernel, 0, kernel.items); }

}  // namespace riata::kernels
