#pragma once

#include <future>
#include <vector>

#include "engine/layout.h"
#include "tasks/objective.h"

namespace riata {

// This rank's share of some examples.
struct Share {
  std::vector<Batch> micro_batches;
  bool counts = false;       // for all the ranks that read them; it is on the pipeline's last stage
  int64_t labels = 0;        // or examples, for a criterion; 0 unless it counts
  int64_t total_tokens = 0;  // on all ranks
  std::shared_ptr<Judging> judging = std::make_shared<Judging>();
};

// Reads examples into micro-batches. Its calls are collective: all ranks need the examples'
// lengths, and each reads only its share of them.
class Loader {
 public:
  Loader(const Dataset& dataset, Objective objective, Sampler sampler, const Layout& layout,
         const Mesh& mesh, int64_t attention_length, const World& world);

  // Also starts to read the step after it, on another thread.
  Share training_step(int64_t step);
  [[nodiscard]] Share for_scoring(Split split, std::span<const int64_t> examples,
                                  Sides sides) const {
    return load(split, examples, all_lengths(own_lengths(split, examples)), 0, sides);
  }

 private:
  using Lengths = std::vector<int64_t>;
  struct Ahead {
    Share share;
    Lengths of_next_step;  // this rank's
  };

  // With zeros for those that other ranks read.
  [[nodiscard]] Lengths own_lengths(Split split, std::span<const int64_t> examples) const;
  [[nodiscard]] Lengths all_lengths(Lengths own) const;
  // Step 0 stands for evaluation.
  [[nodiscard]] Share load(Split split, std::span<const int64_t> examples, const Lengths& lengths,
                           int64_t step, Sides sides) const;

  const World* world_;
  const Dataset* dataset_;
  Objective objective_;
  Sampler sampler_;
  Layout layout_;
  int share_;
  int shares_;
  bool counts_labels_;  // for all the ranks of its share
  int64_t attention_length_;
  int64_t next_step_ = 0;
  std::future<Ahead> next_;  // last, so that its thread ends before the members that it reads
};

}  // namespace riata
