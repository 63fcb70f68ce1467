#include "pretrained/first_values.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "base/hash.h"
#include "base/random.h"
#include "cluster/progress.h"
#include "ops/nf4.h"

namespace riata {

void initialize(const Part& part, uint64_t seed, int64_t first, int64_t count, float* out) {
  const uint64_t stream = random_key(seed, hash_text(part.name));
  const Initializer& start = part.initializer;
  at::parallel_for(0, count, 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      // The Box-Muller transform, of the two halves of one key.
      const uint64_t key = scramble(stream + first + i);
      const float radius = std::sqrt(-2 * std::log(static_cast<float>((key >> 32) + 1) * 0x1p-32F));
      const float turn = static_cast<float>(key & 0xffffffff) * 0x1p-32F;
      const float normal = radius * std::cos(2 * std::numbers::pi_v<float> * turn);
      out[i] =
          static_cast<float>(start.mean + start.deviation * normal + start.bound * (2 * turn - 1));
      if (start.is_log) out[i] = std::log(out[i]);
    }
  });
  const auto place = [&](int64_t row) {
    return std::clamp<int64_t>(row * part.shape.back() - first, 0, count);
  };
  if (start.zero_row >= 0)
    std::fill(out + place(start.zero_row), out + place(start.zero_row + 1), 0.0F);
}

void FirstValues::read(const Part& part, int64_t first, int64_t count, float* out) {
  if (!part.tokens.empty()) return read_rows(part, first, count, out);
  const auto found = tensors.find(&part);
  if (found == tensors.end() && part.is_magnitude)
    return read_norms(*part.origin, first, count, out);
  if (found == tensors.end()) return initialize(part, seed_, first, count, out);
  const StoredTensor& tensor = *found->second;
  const int64_t known = std::clamp<int64_t>(tensor.count() - first, 0, count);
  if (known > 0) reader_.read(tensor, first, known, DType::kF32, out);
  if (known == count) return;
  // A table has grown. A random row could have by far the largest logit, and the mean never has.
  const std::vector<float>& mean = mean_row(tensor);
  for (int64_t i = known; i < count; ++i) out[i] = mean[(first + i) % std::ssize(mean)];
}

void FirstValues::read_held(const Part& part, int64_t first, int64_t count, float* out) {
  if (!part.is_nf4) return read(part, first, count, out);
  constexpr int64_t kBlocksAtOnce = 1 << 14;
  std::vector<float> values, words;
  const int64_t end = divide_up(first + count, kNf4Words);
  for (int64_t block = first / kNf4Words; block < end; block += kBlocksAtOnce) {
    values.resize(std::min(kBlocksAtOnce, end - block) * kNf4Block);
    words.resize(values.size() / kNf4Block * kNf4Words);
    read(part, block * kNf4Block, std::ssize(values), values.data());
    quantize_nf4(values, words);
    const int64_t start = block * kNf4Words;
    const int64_t from = std::max(start, first);
    const int64_t to = std::min(start + std::ssize(words), first + count);
    std::memcpy(out + (from - first), &words[from - start], (to - from) * sizeof(float));
  }
}

// Of some outputs' weights, as training will see them.
void FirstValues::read_norms(const Part& matrix, int64_t first, int64_t count, float* out) {
  const int64_t width = matrix.shape[1];
  const auto rows_of = [&](int64_t row, int64_t rows) {
    const int64_t unit = matrix.is_nf4 ? kNf4Block : 1;
    const int64_t words = matrix.is_nf4 ? kNf4Words : 1;
    const int64_t start = row * width / unit;
    at::Tensor held = at::empty({(divide_up((row + rows) * width, unit) - start) * words});
    read_held(matrix, start * words, held.numel(), held.data_ptr<float>());
    if (matrix.is_nf4) held = dequantize_nf4(held, at::kFloat);
    return held.narrow(0, row * width - start * unit, rows * width).view({rows, width});
  };
  const int64_t at_once = has_transposed_weights ? count : 256;
  for (int64_t done = 0; done < count; done += at_once) {
    const int64_t outputs = std::min(at_once, count - done);
    const at::Tensor weights = has_transposed_weights
                                   ? rows_of(0, matrix.shape[0]).t().narrow(0, first, count)
                                   : rows_of(first + done, outputs);
    const at::Tensor norms = weights.norm(2, 1).contiguous();
    std::copy_n(norms.const_data_ptr<float>(), outputs, out + done);
  }
}

void FirstValues::read_rows(const Part& part, int64_t first, int64_t count, float* out) {
  const int64_t width = part.shape[1];
  const std::vector<int64_t>& stored = stored_tokens[&part];
  for (int64_t at = first, run = 0; at < first + count; at += run) {
    const int64_t token = part.tokens[at / width];
    run = std::min(width - at % width, first + count - at);
    if (const int64_t row = std::ranges::find(stored, token) - stored.begin();
        row < std::ssize(stored)) {
      reader_.read(*tensors.at(&part), row * width + at % width, run, DType::kF32,
                   out + (at - first));
    } else {
      read(*part.origin, token * width + at % width, run, out + (at - first));
    }
  }
}

const std::vector<float>& FirstValues::mean_row(const StoredTensor& table) {
  std::vector<float>& mean = means_[&table];
  if (!mean.empty()) return mean;
  constexpr int64_t kRowsAtOnce = 256;
  const int64_t rows = table.shape[0];
  const int64_t width = table.count() / rows;
  std::vector<double> sums(width);
  std::vector<float> values(kRowsAtOnce * width);
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - first);
    reader_.read(table, first * width, count * width, DType::kF32, values.data());
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = 0; i < width; ++i) sums[i] += values[row * width + i];
    }
    note_progress();
  }
  for (const double sum : sums) mean.push_back(static_cast<float>(sum / static_cast<double>(rows)));
  return mean;
}

}  // namespace riata
