// Greedy search, beam search and sampling, token for token as transformers' `generate`.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "infer/generation_settings.h"

namespace riata {

struct Candidate {
  int32_t token;
  float log_probability;
  float logit;
};

// The search for one prompt's answer. It is told the likeliest next tokens, and never sees a model.
class Search {
 public:
  // `context` is what the decoder has read. The answer takes at most `max_new_tokens`, at least 1.
  Search(const GenerationSettings& settings, std::vector<int32_t> context, int64_t max_new_tokens);

  // How many sequences go on: 1 at the start, and 0 at the end.
  [[nodiscard]] size_t live() const { return live_.size(); }
  // So many candidates a sequence hold all that can win, whatever the penalties do.
  [[nodiscard]] int candidates_needed() const;

  struct Move {
    size_t parent;
    int32_t token;
    float score;
  };
  // Takes the candidates of each live sequence, and says how the next live ones come from them.
  std::vector<Move> step(std::span<const std::vector<Candidate>> candidates);

  // The new tokens, with the stop token if one came.
  [[nodiscard]] std::vector<int32_t> answer() const;

 private:
  struct Sequence {
    std::vector<int32_t> tokens;
    float score = 0;
  };

  void add_moves(size_t parent, std::span<const Candidate> candidates,
                 std::vector<Move>& moves) const;
  [[nodiscard]] std::vector<int32_t> banned_after(std::span<const int32_t> tokens) const;
  [[nodiscard]] bool beams_can_improve() const;
  [[nodiscard]] float per_length(float score, int64_t length) const;

  const GenerationSettings* settings_;
  int64_t context_size_;
  int64_t max_new_tokens_;
  int64_t new_tokens_ = 0;
  std::vector<Sequence> live_;
  std::vector<Sequence> finished_;  // best first
};

}  // namespace riata
