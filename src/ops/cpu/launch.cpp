// Runs kernels on the CPU. Each is compiled for several instruction sets and chosen at run time,
// since the node that builds is often not the node that trains.

#include <ATen/Parallel.h>

#include <limits>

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

// The kernel comes by value, so the compiler knows that no store changes its pointers.
template <typename K>
[[gnu::flatten]] void run_items(const K kernel, int64_t begin, int64_t end) {
  for (int64_t item = begin; item < end; ++item) kernel.run(item, Lanes{});
}

#ifdef __x86_64__
template <typename K>
[[gnu::flatten, gnu::target("avx2,fma")]] void run_avx2(const K kernel, int64_t begin,
                                                        int64_t end) {
  run_items(kernel, begin, end);
}

template <typename K>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma")]] void run_avx512(
    const K kernel, int64_t begin, int64_t end) {
  run_items(kernel, begin, end);
}
#endif

template <typename K>
auto fastest_runner() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw")) return &run_avx512<K>;
  if (__builtin_cpu_supports("avx2")) return &run_avx2<K>;
#endif
  return &run_items<K>;
}

}  // namespace

void launch_on_cpu(const Kernel& kernel) {
  constexpr int64_t kFewestItemsForAThread = 8;
  std::visit(
      []<typename K>(const K& chosen) {
        at::parallel_for(0, chosen.items, kFewestItemsForAThread, [&](int64_t begin, int64_t end) {
          fastest_runner<K>()(chosen, begin, end);
        });
      },
      kernel);
}

}  // namespace riata::kernels
