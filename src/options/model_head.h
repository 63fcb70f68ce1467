#pragma once

#include <string_view>

#include "base/error.h"

namespace riata {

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
