// What a run's steps ask of the model, as far as memory and time go.
#pragma once

#include <cstdint>
#include <vector>

#include "data/dataset.h"

namespace riata {

// The size of a micro-batch.
struct BatchShape {
  struct Rows {
    double count = 0;
    double longest = 0;  // example
    double pairs = 0;    // the examples' squared lengths, summed
    double examples = 0;

    auto operator<=>(const Rows&) const = default;
  };

  Rows tokens, source;  // as in Batch
  double labels = 0;

  auto operator<=>(const BatchShape&) const = default;
  [[nodiscard]] double rows() const { return tokens.count + source.count; }
};

struct ExampleSize {
  int64_t tokens = 0;
  int64_t source = 0;  // of those, what an encoder-decoder's encoder reads
  int64_t labels = 0;
};

struct Workload {
  std::vector<std::vector<ExampleSize>> steps;  // the first few
  bool has_every_step = false;                  // and else a later one may be larger
  int64_t longest = 0;                          // example
  int64_t held_out_tokens = 0;                  // that training evaluates
};

// Reads a few hundred examples, in the order that the run takes them.
Workload sample_workload(const Dataset& dataset, const DataOptions& options, double masked_share,
                         int64_t batch_size, int64_t total_steps);
// Every example is this one.
Workload even_workload(const ExampleSize& example, int64_t batch_size);

// The steps, cut into micro-batches as the loader cuts them.
struct Batching {
  BatchShape largest;
  BatchShape largest_held_out;
  // Of the rank that has most to do, in the mean step.
  BatchShape typical;
  double micro_batches = 0;
  int64_t most_micro_batches = 1;  // that any step may have
};
Batching batch_workload(const Workload& workload, int ranks, int64_t micro_batch_tokens,
                        int64_t attention_length);

}  // namespace riata
