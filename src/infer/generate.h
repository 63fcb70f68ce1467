#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "infer/generation_settings.h"
#include "infer/predictor.h"

namespace riata {

// The new tokens for each of a batch of prompts. A prompt that leaves no room gets none.
std::vector<std::vector<int32_t>> answer_prompts(Predictor& predictor,
                                                 const GenerationSettings& settings,
                                                 std::span<const std::vector<int32_t>> prompts);

// riata-generate: prints the answer to --prompt.
void generate(const InferOptions& options, const World& world);

}  // namespace riata
