// How a task turns an example into what the model reads and what it must predict.
#pragma once

#include <functional>

#include "data/dataset.h"
#include "data/sampler.h"
#include "model/model.h"

namespace riata {

struct TaskOptions : Options {
  uint64_t seed = integer("seed");
  double mlm_probability = real("mlm_probability");
  double mask_replace_prob = real("mask_replace_prob");
  double random_replace_prob = real("random_replace_prob");
};

struct Labelled {
  // The loss is the sum of each label's cross-entropy times its weight.
  struct Label {
    int64_t position;  // in `tokens`
    int32_t token;
    float weight = 1;
  };

  std::vector<int32_t> tokens;
  std::vector<int32_t> source;  // for an encoder beside the decoder
  std::vector<Label> labels;
};

// Whatever it draws at random follows from `key`.
using Objective = std::function<Labelled(const Example& example, uint64_t key)>;

// A file each.
// Also for sft. With `whole`, tokens after the last label go in too, for a balancing loss.
Objective causal_objective(bool whole = false);
Objective seq2seq_objective(const Model& model);
Objective masked_objective(const Model& model, const TokenizerChoice& choice,
                           const TaskOptions& options);

// Throws InputError unless the dataset and the model suit each other.
Objective objective_for(const Dataset& dataset, const Model& model, const TokenizerChoice& choice,
                        const TaskOptions& options);

// Masks follow from the epoch and dropout from the step. Both count from 1; evaluation uses 0.
struct Moment {
  uint64_t seed = 0;
  int64_t epoch = 0;
  int64_t step = 0;
};

// The chosen `items` of `indices`, which `read` takes, on the host. An example that has no label is
// left out.
Batch make_batch(const Objective& objective, const Moment& moment, std::span<const int64_t> indices,
                 const MicroBatch& items, const std::function<void(int64_t, Example&)>& read,
                 at::Device device);

}  // namespace riata
