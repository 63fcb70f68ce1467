#pragma once

#include <span>

#include "infer/options.h"
#include "infer/search.h"
#include "ops/key_value_cache.h"
#include "pretrained/loading.h"

namespace riata {

// A whole model on this rank's device, for scoring and generating.
class Predictor {
 public:
  // Collective; nothing else is. Reads --device, --precision, --kernels and --offload.
  Predictor(const ModelChoice& choice, const InferOptions& options, const World& world);

  [[nodiscard]] const Model& model() const { return source_.value().model(); }
  // Beside a decoder.
  [[nodiscard]] bool has_encoder() const { return model().first_decoder_unit > 0; }

  // What `loss` takes at once, unless --micro-batch-tokens is given.
  static constexpr int64_t micro_batch_tokens(bool on_gpu) { return on_gpu ? 8192 : 2048; }

  struct Loss {
    double sum = 0;
    int64_t labels = 0;
    std::vector<Outcome> outcomes;  // in place of those, for a criterion
  };
  // As training computes it. Throws InputError unless the dataset suits the model.
  Loss loss(const Dataset& dataset, std::span<const int64_t> held_out_indices);

  // Null until then, and where the loss is a sum over labels.
  [[nodiscard]] const Criterion* criterion() const { return objective_.criterion.get(); }

  // For each live sequence, its likeliest next tokens, best first.
  using Candidates = std::vector<std::vector<Candidate>>;

  // Begins a sequence for each prompt, which must not be empty. An encoder reads it, if there is
  // one.
  Candidates start(std::span<const std::vector<int32_t>> prompts, int count);
  // Sequence i becomes live sequence parents[i] with tokens[i] added. Parents may repeat or be left
  // out, but sequences stay grouped by prompt, in the prompts' order.
  Candidates advance(std::span<const int64_t> parents, std::span<const int32_t> tokens, int count);

 private:
  // Fills a new cache from whole sequences, end to end.
  Candidates fill_cache(const std::vector<int64_t>& ids, int count);
  [[nodiscard]] Tokens tokens_of(const std::vector<int64_t>& lengths,
                                 const std::vector<int64_t>& ids) const;
  [[nodiscard]] at::Tensor on_device(const std::vector<int64_t>& values) const {
    return upload(host_tensor(values, layout_.device), layout_.device);
  }

  const InferOptions& options_;
  std::optional<SourceModel> source_;
  Layout layout_;
  std::optional<Engine> engine_;
  Objective objective_;
  KeyValueCache cache_;
  Tokens encoder_input_;
  size_t prompts_ = 0;
  std::vector<int64_t> prompt_of_, length_of_;       // for each live sequence
  std::vector<std::vector<int64_t>> tokens_so_far_;  // likewise, if the model has a short length
};

}  // namespace riata
