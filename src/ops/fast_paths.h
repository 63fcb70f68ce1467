// The optional ways to compute. Each has a plain way beside it, with the same result to rounding,
// and none is taken until this process has been told to.
#pragma once

#include <c10/core/Device.h>

#include <array>
#include <cstdint>
#include <string_view>

namespace riata {

enum class FastPath : uint8_t {
  kPacks,    // or else a thread moves one element at a time
  kCudnn,    // or else FlashAttention
  kFp8,      // or else the same rounded factors, in a bf16 matmul
  kGrouped,  // or else a matmul for each expert
};
inline constexpr std::array kFastPaths{FastPath::kPacks, FastPath::kCudnn, FastPath::kFp8,
                                       FastPath::kGrouped};

std::string_view name_of(FastPath path);
// Whether this build has the path for such a device.
bool offers(at::Device device, FastPath path);

bool takes(FastPath path);
void take(FastPath path, bool taken);

}  // namespace riata
