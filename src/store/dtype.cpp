#include "store/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace riata {
namespace {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

struct DTypeFacts {
  size_t size;
  std::string_view name;
  std::string_view torch_name;
  std::string_view torch_storage;
};

// In the order of the enumeration.
constexpr std::array<DTypeFacts, 15> kFacts{{
    {8, "F64", "float64", "DoubleStorage"},
    {4, "F32", "float32", "FloatStorage"},
    {2, "F16", "float16", "HalfStorage"},
    {2, "BF16", "bfloat16", "BFloat16Storage"},
    {1, "F8_E4M3", "float8_e4m3fn", ""},
    {1, "F8_E5M2", "float8_e5m2", ""},
    {8, "I64", "int64", "LongStorage"},
    {4, "I32", "int32", "IntStorage"},
    {2, "I16", "int16", "ShortStorage"},
    {1, "I8", "int8", "CharStorage"},
    {8, "U64", "uint64", ""},
    {4, "U32", "uint32", ""},
    {2, "U16", "uint16", ""},
    {1, "U8", "uint8", "ByteStorage"},
    {1, "BOOL", "bool", "BoolStorage"},
}};

const DTypeFacts& facts(DType dtype) { return kFacts.at(static_cast<size_t>(dtype)); }

std::optional<DType> find_dtype(std::string_view DTypeFacts::* field, std::string_view name) {
  for (size_t i = 0; i < kFacts.size() && !name.empty(); ++i) {
    if (kFacts.at(i).*field == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }

// A choice made with masks, so that the loops below have no branches and vectorise.
uint32_t pick(bool condition, uint32_t yes, uint32_t no) {
  const uint32_t mask = 0U - static_cast<uint32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

constexpr uint32_t kMagnitude = 0x7FFFFFFF;
constexpr uint32_t kInfinity = 0x7F800000;

struct F64 {
  using Stored = double;
  static float widen(Stored value) { return static_cast<float>(value); }
  static Stored narrow(float value) { return value; }
};

struct F32 {
  using Stored = float;
  static float widen(Stored value) { return value; }
  static Stored narrow(float value) { return value; }
};

struct BF16 {
  using Stored = uint16_t;
  static float widen(Stored value) { return float_of(uint32_t{value} << 16U); }
  static Stored narrow(float value) {
    const uint32_t bits = bits_of(value);
    const uint32_t rounded = (bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U;
    return static_cast<Stored>(pick((bits & kMagnitude) > kInfinity, 0x7FC0, rounded));
  }
};

struct F16 {
  using Stored = uint16_t;
  static constexpr uint32_t kRebias = (127U - 15U) << 23U;

  static float widen(Stored value) {
    const uint32_t magnitude = value & 0x7FFFU;
    const uint32_t normal = (magnitude << 13U) + kRebias;
    const float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F;
    const uint32_t finite = pick(magnitude < 0x400, bits_of(subnormal), normal);
    const uint32_t sign = (value & 0x8000U) << 16U;
    return float_of(sign | pick(magnitude >= 0x7C00, normal + kRebias, finite));
  }

  static Stored narrow(float value) {
    const uint32_t magnitude = bits_of(value) & kMagnitude;
    const uint32_t normal = (magnitude - kRebias + 0xFFFU + ((magnitude >> 13U) & 1U)) >> 13U;
    // Floats next to one half are 2^-24 apart, as subnormal halves are, so the addition rounds.
    const uint32_t subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
    const uint32_t finite = pick(magnitude < bits_of(0x1p-14F), subnormal, normal);
    const uint32_t beyond = pick(magnitude > kInfinity, 0x7E00, 0x7C00);
    const uint32_t sign = (bits_of(value) >> 16U) & 0x8000U;
    return static_cast<Stored>(sign | pick(magnitude >= bits_of(0x1p16F), beyond, finite));
  }
};

template <class From, class To>
void convert_each(const std::byte* from, std::byte* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    typename From::Stored in{};
    std::memcpy(&in, from + (i * sizeof in), sizeof in);
    const typename To::Stored out = To::narrow(From::widen(in));
    std::memcpy(to + (i * sizeof out), &out, sizeof out);
  }
}

template <class Visitor>
void visit_format(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::kF64:
      return visitor(F64{});
    case DType::kF32:
      return visitor(F32{});
    case DType::kF16:
      return visitor(F16{});
    case DType::kBF16:
      return visitor(BF16{});
    default:
      throw std::invalid_argument("only floating-point tensors can be converted");
  }
}

}  // namespace

size_t size_of(DType dtype) { return facts(dtype).size; }
bool is_convertible(DType dtype) { return dtype <= DType::kBF16; }
std::string_view name_of(DType dtype) { return facts(dtype).name; }
std::string_view torch_name_of(DType dtype) { return facts(dtype).torch_name; }

// E5M2 is the upper byte of a half. E4M3 has one bit less of exponent, and no infinity.
std::array<float, 256> fp8_values(DType dtype) {
  std::array<float, 256> values{};
  for (uint32_t byte = 0; byte < values.size(); ++byte) {
    const uint32_t magnitude = byte & 0x7FU;
    const auto as_half = static_cast<uint16_t>(((byte - magnitude) << 8U) | (magnitude << 7U));
    values.at(byte) = dtype == DType::kF8E5M2 ? F16::widen(static_cast<uint16_t>(byte << 8U))
                      : magnitude == 0x7F     ? NAN
                                              : F16::widen(as_half) * 0x1p8F;
  }
  return values;
}

std::optional<DType> dtype_named(std::string_view name) {
  return find_dtype(&DTypeFacts::name, name);
}

std::optional<DType> dtype_from_torch(std::string_view name) {
  const auto dtype = find_dtype(&DTypeFacts::torch_name, name);
  return dtype ? dtype : find_dtype(&DTypeFacts::torch_storage, name);
}

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (count == 0) return;
  if (from_type == to_type) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  visit_format(from_type, [&]<class From>(From) {
    visit_format(to_type, [&]<class To>(To) {
      convert_each<From, To>(static_cast<const std::byte*>(from), static_cast<std::byte*>(to),
                             count);
    });
  });
}

}  // namespace riata
