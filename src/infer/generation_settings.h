#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "infer/options.h"
#include "pretrained/model_choice.h"
#include "text/tokenizer.h"

namespace riata {

// How answers are searched for. The names and meanings are those of transformers' `generate`.
struct GenerationSettings {
  enum class EarlyStopping : uint8_t { kWhenFull, kWhenUnlikely, kNever };

  std::vector<int32_t> stop_tokens;
  std::vector<int32_t> suppress_tokens;
  int64_t max_new_tokens = 0;
  int64_t min_new_tokens = 0;
  // These two count a decoder's prompt too.
  std::optional<int64_t> max_length;
  int64_t min_length = 0;
  double repetition_penalty = 1;
  int64_t no_repeat_ngram_size = 0;

  int64_t num_beams = 1;
  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::kWhenUnlikely;

  bool do_sample = false;
  double temperature = 1;
  int64_t top_k = 50;
  double top_p = 1;
  double min_p = 0;
  uint64_t seed = 0;
};

// The options, over the model's generation_config.json, over transformers' defaults. `step` is
// kGenerate or kEvaluate, which never samples. Warns of what the file asks for and isn't done.
GenerationSettings choose_generation(const InferOptions& options, Steps step,
                                     const ModelChoice& model, const Tokenizer& tokenizer,
                                     int64_t default_new_tokens);

// generation_config.json, the adapter's before the model's, or else config.json.
fs::path generation_file(const ModelChoice& model);

}  // namespace riata
