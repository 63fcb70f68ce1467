#pragma once

#include "model/decoder.h"

namespace riata {

// Declares the weights of a decoder's modules, whose names start with `name`.
struct DecoderParts {
  ModelBuilder& builder;
  const ModelConfig& config;
  const Decoder& family;
  int64_t width;
  std::string name;

  [[nodiscard]] Norm norm(const char* end, int64_t size) const;
  // Where a family fuses several modules on disk, they are one, named `fused`.
  [[nodiscard]] Projection projection(int64_t inputs, std::vector<Module> modules, bool has_bias,
                                      const char* fused = nullptr) const;
  [[nodiscard]] Attention attention_shape(const Decoder::Layer& layer) const;
  [[nodiscard]] Block block(const Decoder::Layer& layer, int64_t index,
                            std::optional<size_t> rotation) const;
};

}  // namespace riata
