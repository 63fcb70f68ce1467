#include "store/gather/merge.h"

#include <algorithm>
#include <array>

namespace riata {
namespace {

constexpr int64_t kBlock = 512;  // Columns whose sums stay in the first-level cache.

std::vector<float> read_matrix(const StoredTensor& tensor, bool transpose, PieceReader& reader) {
  std::vector<float> values(tensor.count());
  reader.read(tensor, 0, tensor.count(), DType::kF32, values.data());
  if (!transpose) return values;
  const int64_t rows = tensor.shape.at(0);
  const int64_t columns = tensor.shape.at(1);
  std::vector<float> turned(values.size());
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) turned[(j * rows) + i] = values[(i * columns) + j];
  }
  return turned;
}

}  // namespace

LoraMerger::LoraMerger(const LoraUpdate& update, PieceReader& reader)
    : rank_(update.a.shape.at(0)),
      columns_(update.transposed ? update.b.shape.at(0) : update.a.shape.at(1)),
      scale_(update.scale),
      left_(read_matrix(update.transposed ? update.a : update.b, update.transposed, reader)),
      right_(read_matrix(update.transposed ? update.b : update.a, update.transposed, reader)) {}

void LoraMerger::add_to(int64_t first, std::span<float> values) {
  while (!values.empty()) {
    const int64_t column = first % columns_;
    const int64_t count = std::min({std::ssize(values), columns_ - column, kBlock});
    add_to_row(first / columns_, column, values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

// The update is summed first and added once, as PEFT does it, so that none of it rounds away.
void LoraMerger::add_to_row(int64_t row, int64_t column, std::span<float> values) {
  std::array<float, kBlock> sums{};
  for (int64_t k = 0; k < rank_; ++k) {
    const float factor = left_[(row * rank_) + k];
    const float* right = &right_[(k * columns_) + column];
    for (size_t j = 0; j < values.size(); ++j) sums[j] += factor * right[j];
  }
  for (size_t j = 0; j < values.size(); ++j) values[j] += scale_ * sums[j];
}

}  // namespace riata
