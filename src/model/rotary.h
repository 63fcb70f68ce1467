#pragma once

#include "model/decoder.h"
#include "ops/positions.h"

namespace riata {

// The rotary embedding of a layer that slides, or of one that doesn't.
Rotary read_rotary(const ModelConfig& config, const Decoder& family, bool slides,
                   int64_t head_size);

}  // namespace riata
