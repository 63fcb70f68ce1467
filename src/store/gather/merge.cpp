#include "store/gather/merge.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace riata {
namespace {

constexpr int64_t kBlock = 512;  // Columns whose sums stay in the first-level cache.

// The tensor's elements in another order: `axes` give the result's sizes and their strides in it.
std::vector<float> read_permuted(const StoredTensor& tensor,
                                 std::array<std::array<int64_t, 2>, 3> axes, PieceReader& reader) {
  std::vector<float> values(tensor.count());
  reader.read(tensor, 0, tensor.count(), DType::kF32, values.data());
  std::vector<float> permuted;
  permuted.reserve(values.size());
  for (int64_t i = 0; i < axes[0][0]; ++i) {
    for (int64_t j = 0; j < axes[1][0]; ++j) {
      for (int64_t k = 0; k < axes[2][0]; ++k)
        permuted.push_back(values[i * axes[0][1] + j * axes[1][1] + k * axes[2][1]]);
    }
  }
  return permuted;
}

}  // namespace

LoraMerger::LoraMerger(const LoraUpdate& update, const StoredTensor& weight, PieceReader& reader)
    : rank_(update.a.shape.at(0) / update.experts),
      rows_(update.transposed ? update.a.shape.at(1) : update.b.shape.at(0)),
      columns_(update.transposed ? update.b.shape.at(0) : update.a.shape.at(1)),
      scale_(update.scale),
      transposed_(update.transposed) {
  const int64_t experts = update.experts;
  const int64_t inputs = update.a.shape[1];
  const std::array of_a{experts, rank_ * inputs};
  const std::array<int64_t, 2> of_b{experts, 1};
  if (update.transposed) {
    left_ = read_permuted(update.a, {{of_a, {rows_, 1}, {rank_, inputs}}}, reader);
    right_ =
        read_permuted(update.b, {{of_b, {rank_, experts}, {columns_, rank_ * experts}}}, reader);
  } else {
    left_ = read_permuted(update.b, {{of_b, {rows_, rank_ * experts}, {rank_, experts}}}, reader);
    right_ = read_permuted(update.a, {{of_a, {rank_, inputs}, {columns_, 1}}}, reader);
  }
  if (!update.magnitude) return;
  std::vector<double> squares(update.magnitude->count());
  std::vector<float> values(columns_);
  for (int64_t row = 0; row < rows_; ++row) {
    reader.read(weight, row * columns_, columns_, DType::kF32, values.data());
    add_to(0, row * columns_, values);
    for (int64_t i = 0; i < columns_; ++i) squares[transposed_ ? i : row] += values[i] * values[i];
  }
  gains_.resize(squares.size());
  reader.read(*update.magnitude, 0, std::ssize(gains_), DType::kF32, gains_.data());
  for (size_t i = 0; i < gains_.size(); ++i) gains_[i] /= static_cast<float>(std::sqrt(squares[i]));
}

void LoraMerger::add_to(int64_t first_row, int64_t first, std::span<float> values) {
  while (!values.empty()) {
    const int64_t column = first % columns_;
    const int64_t count = std::min({std::ssize(values), columns_ - column, kBlock});
    add_to_row(first_row + first / columns_, column, values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

// The update is summed first and added once, as PEFT does it, so that none of it rounds away.
void LoraMerger::add_to_row(int64_t row, int64_t column, std::span<float> values) {
  std::array<float, kBlock> sums{};
  for (int64_t k = 0; k < rank_; ++k) {
    const float factor = left_[(row * rank_) + k];
    const float* right = &right_[(row / rows_ * rank_ + k) * columns_ + column];
    for (size_t j = 0; j < values.size(); ++j) sums[j] += factor * right[j];
  }
  for (size_t j = 0; j < values.size(); ++j) values[j] += scale_ * sums[j];
  for (size_t j = 0; !gains_.empty() && j < values.size(); ++j)
    values[j] *= gains_[transposed_ ? column + j : row];
}

}  // namespace riata
