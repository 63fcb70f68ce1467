// A model is a list of units. It knows nothing of ranks or shards, and holds no values: the engine
// points its weights at memory while a unit runs.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/batch.h"
#include "model/config.h"
#include "ops/products.h"
#include "ops/rowwise.h"

namespace riata {

// New values are normally distributed.
struct Initializer {
  double mean = 0;
  double deviation = 0;
};

// A tensor as transformers stores it.
struct Part {
  std::string name;
  std::vector<int64_t> shape;
  Initializer initializer;
  std::vector<std::string> tied_names;  // other names of the same tensor
  bool by_token = false;                // it has a row for each token, so a tokenizer may resize it
};

// One or more parts, stacked, so that they make one matrix product.
struct Weight : Parameter {
  std::vector<int64_t> shape;
  std::vector<Part> parts;
  bool decays = false;
};

// What passes from unit to unit.
struct Activations {
  Value hidden;
  double grad_scale = 0;  // what the loss is multiplied by in the backward pass
  at::Tensor loss;        // summed over the labels
};

struct Unit {
  using Forward = std::function<void(Context&, const Batch&, Activations&)>;

  std::vector<Weight*> weights;
  Forward forward;
  bool backward_reads_weights = true;
};

struct Model {
  std::vector<std::unique_ptr<Weight>> weights;
  std::vector<Unit> units;      // the last computes the loss
  std::string optional_prefix;  // of the parts' names; hub files often leave it out
  int64_t vocab_size = 0;
  int64_t max_length = 0;
};

// Throws InputError for a family, or a setting of one, that Riata doesn't implement.
Model build_model(const ModelConfig& config);

}  // namespace riata
