#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "data/dataset.h"
#include "ops/context.h"

namespace riata {

// What a rank computes at once: some examples, end to end. It may have none.
struct Batch {
  Sequences sequences;
  at::Tensor ids;
  at::Tensor label_rows;  // the rows that predict something
  at::Tensor labels;      // what each of them predicts

  [[nodiscard]] bool empty() const { return sequences.rows() == 0; }
  [[nodiscard]] Batch to(at::Device device) const;
};

// Collects examples into a Batch on the host.
class BatchBuilder {
 public:
  // `key` seeds the example's dropout.
  void add(const Example& example, uint64_t key);
  [[nodiscard]] Batch finish(at::Device device) const;

 private:
  std::vector<int64_t> lengths_;
  std::vector<uint64_t> keys_;
  std::vector<int64_t> ids_;
  std::vector<int64_t> label_rows_;
  std::vector<int64_t> labels_;
};

}  // namespace riata
