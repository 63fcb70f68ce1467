// Adds a LoRA update to a weight as it streams past.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "store/reader.h"

namespace riata {

// The weight gains scale * B A, or its transpose. A is r x inputs, and B is outputs x r.
struct LoraUpdate {
  StoredTensor a;
  StoredTensor b;
  float scale = 1;
  bool transposed = false;  // The weight is inputs x outputs, as in GPT-2 and in embeddings.
  // For a stack of experts, A is [experts, r, inputs] and B [outputs, r, experts]. The weight may
  // be only the rows of the stack from `first_row` on.
  int64_t experts = 1;
  int64_t first_row = 0;
  std::optional<StoredTensor> magnitude;  // DoRA's: the norm that each output's weights then get
};

// Holds the two thin factors, and never their product.
class LoraMerger {
 public:
  // For DoRA, it reads `weight` once.
  LoraMerger(const LoraUpdate& update, const StoredTensor& weight, PieceReader& reader);

  // `values` are the elements from flat index `first` on, counted from `first_row`.
  void add_to(int64_t first_row, int64_t first, std::span<float> values);

 private:
  void add_to_row(int64_t row, int64_t column, std::span<float> values);

  int64_t rank_;
  int64_t rows_;  // of one expert
  int64_t columns_;
  float scale_;
  bool transposed_;
  std::vector<float> gains_;  // DoRA's, for each output
  std::vector<float> left_;   // experts x rows x rank
  std::vector<float> right_;  // experts x rank x columns
};

}  // namespace riata
