#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cluster/world.h"
#include "data/dataset.h"
#include "infer/options.h"

namespace riata {

// A whole model on this rank's device, for scoring and generating.
class Predictor {
 public:
  // Collective; nothing else is. Reads --device, --precision, --kernels and --offload.
  Predictor(const ModelChoice& choice, const InferOptions& options, const World& world);
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;
  ~Predictor();

  [[nodiscard]] bool has_encoder() const;  // beside a decoder
  [[nodiscard]] bool generates() const;
  [[nodiscard]] int64_t max_length() const;
  [[nodiscard]] int64_t decoder_start_id() const;

  // What `loss` takes at once, unless --micro-batch-tokens is given.
  static constexpr int64_t micro_batch_tokens(bool on_gpu) { return on_gpu ? 8192 : 2048; }

  struct Loss {
    double sum = 0;
    int64_t labels = 0;
  };
  // As training computes it. Throws InputError unless the dataset suits the model.
  Loss loss(const Dataset& dataset, std::span<const int64_t> held_out_indices);

  struct Candidate {
    int32_t token;
    float log_probability;
    float logit;
  };
  // For each live sequence, its likeliest next tokens, best first.
  using Candidates = std::vector<std::vector<Candidate>>;

  // Begins a sequence for each prompt, which must not be empty. An encoder reads it, if there is
  // one.
  Candidates start(std::span<const std::vector<int32_t>> prompts, int count);
  // Sequence i becomes live sequence parents[i] with tokens[i] added. Parents may repeat or be left
  // out, but sequences stay grouped by prompt, in the prompts' order.
  Candidates advance(std::span<const int64_t> parents, std::span<const int32_t> tokens, int count);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace riata
