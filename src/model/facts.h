// What steps without LibTorch must know of the families. Any room may include this header.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace riata {

enum class Architecture : uint8_t { kDecoder, kEncoder, kEncoderDecoder };

struct FamilyFacts {
  std::string_view model_type;
  Architecture architecture = Architecture::kDecoder;
  bool counts_from_padding = false;     // its first position is one past the padding's id
  bool has_relative_positions = false;  // so its config's length is only the one it was trained on
  bool has_transposed_weights = false;  // [inputs, outputs]

  [[nodiscard]] int64_t first_position(int64_t padding_id) const {
    return counts_from_padding ? padding_id + 1 : 0;
  }
};

// A plain decoder needs no row. Preprocessing and gathering take more families than training does.
inline FamilyFacts facts_of(std::string_view model_type) {
  using enum Architecture;
  constexpr FamilyFacts kRows[] = {
      {"bert", kEncoder},
      {"distilbert", kEncoder},
      {"flaubert", kEncoder},
      {"roberta", kEncoder, /*counts_from_padding=*/true},
      {"xlm-roberta", kEncoder, /*counts_from_padding=*/true},
      {"camembert", kEncoder, /*counts_from_padding=*/true},
      {.model_type = "t5", .architecture = kEncoderDecoder, .has_relative_positions = true},
      {.model_type = "mt5", .architecture = kEncoderDecoder, .has_relative_positions = true},
      {.model_type = "gpt2", .has_transposed_weights = true},
      {.model_type = "openai-gpt", .has_transposed_weights = true},
      {.model_type = "imagegpt", .has_transposed_weights = true},
      {.model_type = "decision_transformer", .has_transposed_weights = true},
  };
  const auto* row = std::ranges::find(kRows, model_type, &FamilyFacts::model_type);
  return row != std::end(kRows) ? *row : FamilyFacts{};
}

// What the families call their table of tokens.
inline constexpr std::array<std::string_view, 6> kTokenTables{
    "wte", "embed_tokens", "word_embeddings", "shared", "embed_in", "embeddings"};

// Refuses a class of transformers, as config.json names it, whose head every task would drop.
inline void require_language_head(std::string_view architecture) {
  for (const std::string_view head : {"Classification", "QuestionAnswering", "MultipleChoice",
                                      "NextSentencePrediction", "Reward"}) {
    if (architecture.find(head) == std::string_view::npos) continue;
    throw InputError(
        "the model is a {}, and no task trains a classifier's head; give --model the language "
        "model that it was made from",
        architecture);
  }
}

}  // namespace riata
