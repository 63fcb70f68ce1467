// Which examples a step trains on, and which rank takes each. Every rank works out the same.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/dataset.h"

namespace riata {

// Each epoch is a new shuffle, cut into batches; its last batch may be short.
class Sampler {
 public:
  Sampler(int64_t examples, int64_t batch_size, uint64_t seed)
      : examples_(examples), batch_size_(batch_size), seed_(seed) {}
  Sampler(const Dataset& dataset, int64_t batch_size, uint64_t seed)
      : Sampler(dataset.epoch_size(), batch_size, seed) {
    sources_ = dataset.info().sources;
  }

  [[nodiscard]] uint64_t seed() const { return seed_; }
  [[nodiscard]] int64_t steps_per_epoch() const {
    return (examples_ + batch_size_ - 1) / batch_size_;
  }
  // Steps count from 1.
  [[nodiscard]] std::vector<int64_t> examples_of(int64_t step) const;

 private:
  [[nodiscard]] int64_t example_at(int64_t epoch, int64_t draw) const;

  std::vector<SourceInfo> sources_;
  int64_t examples_;
  int64_t batch_size_;
  uint64_t seed_;
};

// Indices into `lengths`, by rank and then by micro-batch. Ranks get near-equal work, and equal
// numbers of micro-batches, of which some may be empty. None holds over `max_tokens`, unless it is
// one long example. Work is tokens, and with `attention_length` also attention, which in an example
// of that length costs as much as all the rest.
using MicroBatch = std::vector<size_t>;
std::vector<std::vector<MicroBatch>> split_batch(std::span<const int64_t> lengths, int ranks,
                                                 int64_t max_tokens,
                                                 std::optional<int64_t> attention_length = {});

}  // namespace riata
