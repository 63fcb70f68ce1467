// How a task turns an example into what the model reads and what it must predict.
#pragma once

#include <functional>

#include "data/dataset.h"
#include "data/sampler.h"
#include "model/model.h"
#include "tasks/criterion.h"

namespace riata {

struct TaskOptions : Options {
  uint64_t seed = integer("seed");
  std::string dpo_loss = text("dpo_loss");
  double dpo_beta = real("dpo_beta");
  double simpo_gamma = real("simpo_gamma");
  double desirable_weight = real("desirable_weight");
  double undesirable_weight = real("undesirable_weight");
  double mlm_probability = real("mlm_probability");
  double mask_replace_prob = real("mask_replace_prob");
  double random_replace_prob = real("random_replace_prob");
};

// Those of a loss, each with the tasks that read it.
inline std::vector<std::pair<std::string, std::vector<Task>>> loss_options() {
  using enum Task;
  return {{"dpo_loss", {kDpo}},
          {"dpo_beta", {kDpo, kKto}},
          {"simpo_gamma", {kDpo}},
          {"desirable_weight", {kKto}},
          {"undesirable_weight", {kKto}}};
}

struct Labelled {
  // The loss is the sum of each label's cross-entropy times its weight. For a criterion, the labels
  // of a group add up to a score instead.
  struct Label {
    int64_t position = 0;  // in `tokens` and then `second`
    int32_t token = 0;
    float weight = 1;
    int group = 0;
  };

  std::vector<int32_t> tokens;
  std::vector<int32_t> source;  // for an encoder beside the decoder
  std::vector<int32_t> second;  // another sequence, in the same micro-batch
  std::vector<int64_t> types;   // of `tokens`; may be empty
  std::vector<Label> labels;
  int groups = 0;
  std::vector<double> targets;  // as in Outcome
};

struct Objective {
  // Whatever it draws at random follows from `key`.
  std::function<Labelled(const Example& example, uint64_t key)> label;
  std::shared_ptr<const Criterion> criterion;  // null where the loss is a sum over labels
};

// A model that one takes must outlive it. With `whole`, tokens after the last label go in too, for
// a balancing loss.
Objective causal_objective(bool whole = false);  // also for sft
Objective seq2seq_objective(const Model& model);
Objective masked_objective(const Model& model, const TokenizerChoice& choice,
                           const TaskOptions& options);
Objective preference_objective(Task task, const TaskOptions& options, bool whole);
Objective reward_objective(const Model& model);
Objective class_objective(const Model& model, const Classes& of_data);

// Where a classifier reads these tokens.
int64_t pooled_position(const Model& model, std::span<const int32_t> tokens);
// In the form of the targets.
std::vector<double> prediction_of(Problem problem, std::vector<double> logits);

// Throws InputError unless the dataset and the model suit each other.
Objective objective_for(const Dataset& dataset, const Model& model, const TokenizerChoice& choice,
                        const TaskOptions& options);

// Masks follow from the epoch and dropout from the step. Both count from 1; evaluation uses 0.
struct Moment {
  uint64_t seed = 0;
  int64_t epoch = 0;
  int64_t step = 0;
};

// KTO's examples have a second sequence, for its baseline: the prompt with another one's answer.
enum class Sides : uint8_t { kBoth, kMatched, kMismatched };
using ExampleReader = std::function<void(int64_t, Example&)>;
ExampleReader reader_of(const Dataset& dataset, Split split, Sides sides);

// The chosen `items` of `indices`, which `read` takes, on the host. An example that has no label is
// left out. For a criterion, each adds its outcome to `judging`.
Batch make_batch(const Objective& objective, const Moment& moment, std::span<const int64_t> indices,
                 const MicroBatch& items, const ExampleReader& read, at::Device device,
                 const std::shared_ptr<Judging>& judging = nullptr);

}  // namespace riata
