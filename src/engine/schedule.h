#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/layout.h"
#include "model/model.h"

namespace riata {

// Weights that the same units use share a buffer, trained and frozen apart. So a tied matrix has
// one of its own.
struct BufferPlan {
  std::vector<std::vector<Weight*>> members;  // of each buffer
  std::vector<std::vector<size_t>> of_unit;   // the buffers that each unit uses
};
BufferPlan plan_buffers(const Model& model);

// The elements of a buffer, with the padding that gives every rank an equal slice.
int64_t padded_size(const std::vector<Weight*>& members, int ranks);

// One stop of the walk over a model's units. The lists hold buffers.
struct Visit {
  size_t unit = 0;
  bool forward = false;
  bool backward = false;
  std::vector<size_t> reads;     // their weights must be whole
  std::vector<size_t> releases;  // and these needn't stay so afterwards
  std::vector<size_t> writes;    // their gradients are written
  std::vector<size_t> reduces;   // and these for the last time
  bool recomputed = false;       // the unit keeps only its input, and goes forward twice
};

// The walk for one micro-batch: forward over the units, and with `backward` back again.
// The first blocks are the ones to recompute, as the others' memory is free by their second turn.
std::vector<Visit> plan_visits(const Model& model, const BufferPlan& buffers, bool backward,
                               const Layout& layout);

// The buffers that `visit`, one of `visits`, and the `depth` after it read, in that order. Unless
// this micro-batch is the last, the walk goes on with the next one's.
std::vector<size_t> reads_ahead(std::span<const Visit> visits, const Visit& visit, int depth,
                                bool last_micro_batch);

}  // namespace riata
