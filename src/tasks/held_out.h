#pragma once

#include "data/dataset.h"
#include "tasks/criterion.h"

namespace riata {

// Adds up what held-out examples score, in training and in riata-eval.
class HeldOutTally {
 public:
  explicit HeldOutTally(const Dataset& dataset) : dataset_(&dataset) {}

  // For some examples of one source, and a loss that is a sum over labels.
  void add(int64_t first_example, double loss, int64_t labels);
  // For a criterion.
  void add(std::span<const Outcome> outcomes);

  // Of a mixture, also each source's loss, as NAME_loss. Nothing if no example had a label.
  [[nodiscard]] Figures figures(const Criterion* criterion) const;

 private:
  struct Sum {
    double loss = 0;
    double labels = 0;
    std::vector<Outcome> outcomes;
  };
  // That of all, and that of its source.
  std::vector<Sum*> sums_of(int64_t example);

  const Dataset* dataset_;
  Sum all_;
  std::map<std::string, Sum> by_source_;
};

}  // namespace riata
