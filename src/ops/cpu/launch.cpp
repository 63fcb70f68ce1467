// Runs kernels on the CPU.

#include <ATen/Parallel.h>

#include <limits>

#include "ops/cpu/vectors.h"
#include "ops/kernels/list.h"

namespace riata::kernels {
namespace {

struct Lanes {
  template <typename Function>
  void each(int n, Function f) const {
#pragma omp simd
    for (int i = 0; i < n; ++i) f(i);
  }

  template <typename Function>
  void each_of_groups(int groups, int n, Function f) const {
    for (int group = 0; group < groups; ++group) each(n, [&](int i) { f(group, i); });
  }

  template <typename T, typename Function>
  void store(int n, T* out, Function f) const {
#pragma omp simd
    for (int i = 0; i < n; ++i) out[i] = static_cast<T>(f(i));
  }

  template <typename Function>
  [[nodiscard]] float sum(int n, Function f) const {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < n; ++i) total += f(i);
    return total;
  }

  template <typename Function>
  [[nodiscard]] float max(int n, Function f) const {
    float top = -std::numeric_limits<float>::infinity();
#pragma omp simd reduction(max : top)
    for (int i = 0; i < n; ++i) {
      const float value = f(i);
      top = value > top ? value : top;
    }
    return top;
  }
};

}  // namespace

void launch_on_cpu(const Kernel& kernel) {
  constexpr int64_t kFewestItemsForAThread = 8;
  std::visit(
      []<typename K>(const K& chosen) {
        at::parallel_for(0, chosen.items, kFewestItemsForAThread, [&](int64_t begin, int64_t end) {
          with_vectors(widest_vectors(), [chosen, begin, end]<int>() {
            for (int64_t item = begin; item < end; ++item) chosen.run(item, Lanes{});
          });
        });
      },
      kernel);
}

}  // namespace riata::kernels
