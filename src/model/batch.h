#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "data/dataset.h"
#include "ops/context.h"

namespace riata {

// Examples end to end.
struct Tokens {
  Sequences rows;
  at::Tensor ids;
  at::Tensor positions;  // those of `rows`, except while generating
};

// What a rank computes at once. It may have no examples.
struct Batch {
  Tokens tokens;
  Tokens source;          // what the encoder of an encoder-decoder reads
  at::Tensor label_rows;  // the rows of `tokens` that predict something
  at::Tensor labels;      // what each of them predicts

  [[nodiscard]] bool empty() const { return tokens.rows.rows() == 0; }
  [[nodiscard]] Batch to(at::Device device) const;
};

// How examples become inputs and labels.
struct Objective {
  Task task = Task::kCausal;
  uint64_t seed = 0;
  int64_t decoder_start_id = 0;
  // For mlm. Special tokens are never chosen, and never swapped in.
  double chosen_share = 0;
  double masked_share = 0;  // of the chosen
  double swapped_share = 0;
  int32_t mask_id = 0;
  int32_t vocab_size = 0;
  std::vector<int32_t> special_ids;  // sorted
};

// Collects examples into a Batch on the host. One that has no label is left out.
class BatchBuilder {
 public:
  // Masks follow from the epoch and dropout from the step. Both count from 1; evaluation uses 0.
  BatchBuilder(const Objective& objective, int64_t epoch, int64_t step)
      : objective_(&objective), epoch_(epoch), step_(step) {}

  // `index` is the example's place in its split.
  void add(const Example& example, int64_t index);
  [[nodiscard]] Batch finish(at::Device device) const;

 private:
  struct Rows {
    std::vector<int64_t> lengths;
    std::vector<uint64_t> keys;
    std::vector<int64_t> ids;

    void add(const std::vector<int32_t>& tokens, uint64_t key);
    [[nodiscard]] Tokens finish(at::Device device) const;
  };

  // Each records the labels, and returns the tokens that go in.
  std::vector<int32_t> predict_next(const Example& example);
  std::vector<int32_t> predict_target(const Example& example, std::vector<int32_t>& source);
  std::vector<int32_t> predict_masked(const Example& example, uint64_t key);
  void label(int64_t position, int32_t token);

  const Objective* objective_;
  int64_t epoch_;
  int64_t step_;
  Rows tokens_, source_;
  std::vector<int64_t> label_rows_;
  std::vector<int64_t> labels_;
};

}  // namespace riata
