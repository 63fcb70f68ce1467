// Chooses the instruction set at run time, since the node that builds is often not the node that
// trains.
#pragma once

namespace riata {

// The floats in a vector.
inline int widest_vectors() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw")) return 16;
  if (__builtin_cpu_supports("avx2")) return 8;
#endif
  return 4;
}

namespace detail {

// `work` comes by value, so the compiler knows that no store changes what it holds.
template <typename Work>
[[gnu::flatten]] void with_baseline(const Work work) {
  work.template operator()<4>();
}

#ifdef __x86_64__
template <typename Work>
[[gnu::flatten, gnu::target("avx2,fma")]] void with_avx2(const Work work) {
  work.template operator()<8>();
}

template <typename Work>
[[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl,fma")]] void with_avx512(
    const Work work) {
  work.template operator()<16>();
}
#endif

}  // namespace detail

// Calls `work<lanes>()`, compiled for vectors of that many floats.
template <typename Work>
void with_vectors([[maybe_unused]] int lanes, const Work& work) {
#ifdef __x86_64__
  if (lanes == 16) return detail::with_avx512(work);
  if (lanes == 8) return detail::with_avx2(work);
#endif
  detail::with_baseline(work);
}

// The fp32 operations that one core does in a second, when nothing holds it up. Takes about a
// millisecond.
double measure_core_flops();

}  // namespace riata
