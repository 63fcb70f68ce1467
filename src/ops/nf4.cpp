#include "ops/nf4.h"

#include <ATen/Parallel.h>

#include <array>
#include <cstring>

#include "ops/context.h"
#include "ops/launch.h"

namespace riata {
namespace {

// Quantiles of the normal distribution, from the QLoRA paper.
constexpr std::array<float, 16> kLevels{-1.0F,
                                        -0.6961928009986877F,
                                        -0.5250730514526367F,
                                        -0.39491748809814453F,
                                        -0.28444138169288635F,
                                        -0.18477343022823334F,
                                        -0.09105003625154495F,
                                        0.0F,
                                        0.07958029955625534F,
                                        0.16093020141124725F,
                                        0.24611230194568634F,
                                        0.33791524171829224F,
                                        0.44070982933044434F,
                                        0.5626170039176941F,
                                        0.7229568362236023F,
                                        1.0F};

void quantize_block(const float* values, float* block) {
  float largest = 0;
  for (int i = 0; i < kNf4Block; ++i) largest = std::max(largest, std::abs(values[i]));
  const float factor = 1 / std::max(largest, 1e-38F);
  std::array<uint32_t, kNf4Block> codes{};
  for (size_t level = 1; level < kLevels.size(); ++level) {
    const float bound = (kLevels[level - 1] + kLevels[level]) / 2;
    for (int i = 0; i < kNf4Block; ++i) codes[i] += values[i] * factor > bound ? 1 : 0;
  }
  std::array<uint32_t, kNf4Words - 1> words{};
  for (int i = 0; i < kNf4Block; ++i) words[i / 8] |= codes[i] << (i % 8 * 4);
  std::memcpy(block, words.data(), sizeof words);
  block[kNf4Words - 1] = largest;
}

}  // namespace

void quantize_nf4(std::span<const float> values, std::span<float> blocks) {
  at::parallel_for(0, std::ssize(values) / kNf4Block, 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      quantize_block(&values[i * kNf4Block], &blocks[i * kNf4Words]);
  });
}

at::Tensor dequantize_nf4(const at::Tensor& blocks, at::ScalarType type) {
  const at::Device device = blocks.device();
  const int64_t count = blocks.numel() / kNf4Words * kNf4Block;
  at::Tensor values = at::empty({count}, blocks.options().dtype(type));
  if (device.is_meta()) return values;
  const at::Tensor levels =
      upload(host_tensor<float>({kLevels.begin(), kLevels.end()}, device), device);
  launch_typed(values, [&]<typename T>() {
    return kernels::DequantizeNf4<T>{divide_up(count, kernels::kFlatBlock), count,
                                     pointer<float>(blocks), pointer<float>(levels),
                                     pointer<T>(values)};
  });
  return values;
}

}  // namespace riata
