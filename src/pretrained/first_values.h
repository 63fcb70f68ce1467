// Where each part of a model gets the values that it starts from.
#pragma once

#include <map>

#include "model/model.h"
#include "store/reader.h"

namespace riata {

// New values for a stretch of a part. Each follows from the seed, the name and the element, so any
// rank can make any slice.
void initialize(const Part& part, uint64_t seed, int64_t first, int64_t count, float* out);

class FirstValues {
 public:
  explicit FirstValues(uint64_t seed) : seed_(seed) {}

  // A part that has none starts at random, and trained rows from those of their table.
  std::map<const Part*, const StoredTensor*> tensors;
  // For trained rows of a table: the tokens that the part's tensor holds.
  std::map<const Part*, std::vector<int64_t>> stored_tokens;

  void read(const Part& part, int64_t first, int64_t count, float* out);
  // The same in the engine's terms, so for a part in NF4 the words of its blocks.
  void read_held(const Part& part, int64_t first, int64_t count, float* out);

  bool has_transposed_weights = false;

 private:
  void read_norms(const Part& matrix, int64_t first, int64_t count, float* out);
  void read_rows(const Part& part, int64_t first, int64_t count, float* out);
  const std::vector<float>& mean_row(const StoredTensor& table);

  uint64_t seed_;
  PieceReader reader_;
  std::map<const StoredTensor*, std::vector<float>> means_;
};

}  // namespace riata
