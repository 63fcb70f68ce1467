// How a team's member moves N neighbouring elements between memory and a kernel's function.
#pragma once

#include "ops/kernels/portable.h"

#ifdef __CUDACC__
#define RIATA_UNROLL _Pragma("unroll")
#else
#define RIATA_UNROLL
#endif

namespace riata::kernels {

// Its alignment is what makes the compiler move it with one instruction.
template <typename T, int N>
struct alignas(sizeof(T) * N < kPackBytes ? sizeof(T) * N : kPackBytes) Pack {
  T at[N];
};

template <typename To, typename From, int N>
RIATA_KERNEL Pack<To, N> convert(const Pack<From, N> from) {
  Pack<To, N> to;
  RIATA_UNROLL
  for (int j = 0; j < N; ++j) to.at[j] = static_cast<To>(from.at[j]);
  return to;
}

// A member's one pack of a held row.
template <typename T, int N>
struct Held {
  T* home;
  Pack<std::remove_const_t<T>, N> pack;
};
template <typename T, int N>
RIATA_KERNEL Out<Held<T, N>> out(Held<T, N>& row) {
  return {&row};
}
template <typename T, int N>
RIATA_KERNEL InOut<Held<T, N>> inout(Held<T, N>& row) {
  return {&row};
}

template <int N, typename T>
RIATA_KERNEL Pack<float, N> read(const T* row, int i) {
  if constexpr (N == 1) {
    return {{static_cast<float>(row[i])}};
  } else {
    return convert<float>(*reinterpret_cast<const Pack<T, N>*>(row + i));
  }
}
template <int N, typename T>
RIATA_KERNEL Pack<float, N> read(const Held<T, N>* row, int /*i*/) {
  return convert<float>(row->pack);
}

// nvcc takes an assignment apart, and doesn't always join the elements' stores again.
template <typename T, int N>
RIATA_KERNEL void put(T* to, const Pack<T, N> pack) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof pack == kPackBytes) {
    uint4 words;
    memcpy(&words, &pack, sizeof words);
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)),
                 "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
                 : "memory");
  } else
#endif
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

template <int N, typename T>
RIATA_KERNEL void write(T* row, int i, const Pack<float, N> values) {
  if constexpr (N == 1) {
    row[i] = static_cast<T>(values.at[0]);
  } else {
    put(row + i, convert<T>(values));
  }
}
template <int N, typename T>
RIATA_KERNEL void write(Held<T, N>* row, int /*i*/, const Pack<float, N> values) {
  row->pack = convert<T>(values);
}

template <typename Operand, template <typename> typename Wrapper>
inline constexpr bool kIs = false;
template <typename Row, template <typename> typename Wrapper>
inline constexpr bool kIs<Wrapper<Row>, Wrapper> = true;

template <int N, typename Operand>
RIATA_KERNEL Pack<float, N> before(const Operand& operand, int i) {
  if constexpr (kIs<Operand, Out>) {
    return {};
  } else if constexpr (kIs<Operand, InOut>) {
    return read<N>(operand.row, i);
  } else if constexpr (std::is_pointer_v<Operand>) {
    return read<N>(operand, i);
  } else {
    return read<N>(&operand, i);
  }
}

template <int N, typename Operand>
RIATA_KERNEL void after(const Operand& operand, int i, const Pack<float, N> values) {
  if constexpr (kIs<Operand, Out> || kIs<Operand, InOut>) write<N>(operand.row, i, values);
}

// Calls `f` for the elements from `first`, after all the loads and before all the stores. Returns
// its results, if it has any.
template <int N, typename Function, typename... Operands>
RIATA_KERNEL Pack<float, N> on_pack(int first, const Function& f, const Operands&... operands) {
  return [&](auto... values) {
    Pack<float, N> results{};
    RIATA_UNROLL
    for (int j = 0; j < N; ++j) {
      if constexpr (std::is_void_v<decltype(f(j, values.at[j]...))>) {
        f(first + j, values.at[j]...);
      } else {
        results.at[j] = f(first + j, values.at[j]...);
      }
    }
    (after<N>(operands, first, values), ...);
    return results;
  }(before<N>(operands, first)...);
}

// The rows of a team that has no registers for them.
struct RowsInMemory {
  template <typename T>
  RIATA_KERNEL T* hold(T* row) const {
    return row;
  }
  RIATA_KERNEL void load(int /*n*/, const void* /*row*/) const {}
  RIATA_KERNEL void store(int /*n*/, const void* /*row*/) const {}
};

}  // namespace riata::kernels
