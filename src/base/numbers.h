#pragma once

#include <type_traits>

namespace riata {

template <typename T>
constexpr T divide_up(T count, std::type_identity_t<T> block) {
  return (count + block - 1) / block;
}

template <typename T>
constexpr T round_up(T count, std::type_identity_t<T> block) {
  return divide_up(count, block) * block;
}

}  // namespace riata
