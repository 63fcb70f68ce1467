// Guesses a dataset's shape from the start of its input files, with no tokenizer.
#pragma once

#include <cstdint>
#include <vector>

#include "data/dataset.h"
#include "plan/options.h"

namespace riata {

inline constexpr double kBytesAToken = 4;

struct TextSample {
  // In tokens. A text that is all predicted is all target.
  struct Lengths {
    int64_t prompt = 0;
    int64_t target = 0;
  };

  Task task = Task::kCausal;
  Lengths limit;                  // the longest example that the options allow
  std::vector<Lengths> examples;  // spread over what was read; empty without --train-file
  int64_t train_examples = 0;
  int64_t held_out_examples = 0;
};

TextSample sample_text(const PlanOptions& options, bool has_encoder);

}  // namespace riata
