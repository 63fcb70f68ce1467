// Element types of tensors on disk, and conversion between the floating-point ones.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace riata {

enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kF8E4M3,
  kF8E5M2,
  kI64,
  kI32,
  kI16,
  kI8,
  kU64,
  kU32,
  kU16,
  kU8,
  kBool,
};

size_t size_of(DType dtype);

// True for F64, F32, F16 and BF16. Eight-bit floats need their scales, so they are only copied.
bool is_convertible(DType dtype);

// What each byte of an eight-bit float stands for.
std::array<float, 256> fp8_values(DType dtype);

// As safetensors spells it: "BF16".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

// As PyTorch spells it: "bfloat16". The parser also takes a storage class, "BFloat16Storage".
std::string_view torch_name_of(DType dtype);
std::optional<DType> dtype_from_torch(std::string_view name);

// Rounds to nearest even, as PyTorch does. The types must be equal or both convertible.
// Neither pointer needs to be aligned.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace riata
