// The memory and arithmetic that a unit needs, from shapes alone. Each rule here mirrors what an
// operation in ops/ allocates; benchmarks/memory.py checks that the two agree.
#pragma once

#include "model/model.h"

namespace riata {

// The size of a micro-batch.
struct BatchShape {
  struct Rows {
    double count = 0;
    double longest = 0;  // example
    double pairs = 0;    // the examples' squared lengths, summed
    double examples = 0;
  };

  Rows tokens, source;  // as in Batch
  double labels = 0;
};

// What decides which kernels run.
struct Numerics {
  bool gpu = false;
  bool ampere = false;  // or later
  double element = 4;   // the bytes of the compute type
  bool hopper = false;  // or later
  bool fp8 = false;
};

// Sizes are in bytes.
struct Footprint {
  double input = 0;    // all that a recomputed unit keeps
  double kept = 0;     // from its forward pass to its backward pass, the input included
  double scratch = 0;  // on top of that, at its peak
  double forward_flops = 0;
  double backward_flops = 0;
  double repeated_flops = 0;  // of those, the scores that attention works out again
};

Footprint footprint(const Model& model, size_t unit, const BatchShape& shape,
                    const Numerics& numerics);

// What a forward and a backward pass need, with nothing done twice. Over the time that they took
// and the devices' peak, it is the model FLOP utilisation.
double model_flops(const Model& model, const BatchShape& shape);
// The length of an example in which attention costs as much as all the rest.
int64_t attention_length(const Model& model);

// What the key-value cache holds, in elements: for each token of each beam, and for each token that
// an encoder has read.
struct CacheWidths {
  int64_t token = 0;
  int64_t source = 0;
};
CacheWidths cache_widths(const Model& model);

}  // namespace riata
