#include "store/catalog.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "store/malformed.h"

namespace riata {
namespace {

constexpr size_t kMaxDimensions = 16;
constexpr int64_t kMaxElements = int64_t{1} << 44;
constexpr size_t kMaxNameBytes = 4096;

// Drops axes of one element, and joins neighbours that are contiguous in both tensor and file.
std::vector<Axis> simplify(const std::vector<Axis>& axes) {
  std::vector<Axis> simple;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!simple.empty() && simple.back().tensor_stride == axis.size * axis.tensor_stride &&
        simple.back().file_stride == axis.size * axis.file_stride) {
      simple.back() = {simple.back().size * axis.size, axis.tensor_stride, axis.file_stride};
    } else {
      simple.push_back(axis);
    }
  }
  if (simple.size() == 1 && simple[0].tensor_stride == 1 && simple[0].file_stride == 1) return {};
  return simple;
}

void check_inside_file(const StoredTensor& tensor, const Piece& piece) {
  int64_t span = piece.axes.empty() ? piece.count : 1;
  for (const Axis& axis : piece.axes) span += (axis.size - 1) * axis.file_stride;
  const uint64_t size = tensor.files->size(piece.file);
  if (piece.offset > size ||
      static_cast<uint64_t>(span) * size_of(tensor.dtype) > size - piece.offset) {
    throw InputError("{} is cut short: it ends before its part of {}; copy it again",
                     tensor.files->describe(piece.file), tensor.name);
  }
}

}  // namespace

int64_t element_count(const Shape& shape) {
  require(shape.size() <= kMaxDimensions, "a tensor has more than 16 dimensions");
  int64_t bound = 1;  // Counts an empty dimension as one, so that strides can't overflow.
  for (const int64_t size : shape) {
    require(size >= 0 && size <= kMaxElements / bound, "a tensor has an impossible size");
    bound *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bound;
}

Piece place_box(const FileTensor& part, const Shape& corner, const Shape& whole) {
  Piece piece{.file = part.file, .offset = part.offset, .count = element_count(part.shape)};
  if (piece.count == 0) return piece;
  require(element_count(whole) >= piece.count && part.shape.size() == whole.size() &&
              corner.size() == whole.size(),
          "a chunk doesn't have its tensor's shape");
  std::vector<Axis> axes(whole.size());
  int64_t stride = 1;
  for (size_t i = whole.size(); i-- > 0;) {
    require(corner[i] >= 0 && corner[i] <= whole[i] - part.shape[i],
            "a chunk lies outside its tensor");
    axes[i] = {part.shape[i], stride, part.strides.at(i)};
    piece.first += corner[i] * stride;
    stride *= whole[i];
  }
  piece.axes = simplify(axes);
  return piece;
}

void Catalog::add(StoredTensor tensor) {
  require(tensor.name.size() <= kMaxNameBytes, "a tensor's name is longer than 4,096 bytes");
  const int64_t total = tensor.count();
  std::erase_if(tensor.pieces, [](const Piece& piece) { return piece.count == 0; });
  std::ranges::sort(tensor.pieces, {}, &Piece::first);
  const bool all_flat =
      std::ranges::all_of(tensor.pieces, [](const Piece& piece) { return piece.axes.empty(); });

  int64_t covered = 0;
  for (const Piece& piece : tensor.pieces) {
    if (piece.count < 0 || piece.count > total - covered || (all_flat && piece.first != covered)) {
      throw Malformed("the pieces of {} overlap or leave a gap at element {}", tensor.name,
                      covered);
    }
    check_inside_file(tensor, piece);
    covered += piece.count;
  }
  if (covered != total && !tensor.quantized) {
    throw Malformed("the pieces of {} [{}] hold only {} of its {} elements", tensor.name,
                    fmt::join(tensor.shape, ", "), covered, total);
  }
  if (!index_.emplace(tensor.name, tensors_.size()).second) {
    throw Malformed("two tensors are named {}", tensor.name);
  }
  tensors_.push_back(std::move(tensor));
}

const StoredTensor* Catalog::find(std::string_view name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &tensors_[found->second];
}

const StoredTensor& Catalog::at(std::string_view name) const {
  if (const StoredTensor* tensor = find(name)) return *tensor;
  throw InputError("{} has no tensor named {}",
                   tensors_.empty() ? "the model" : tensors_[0].files->describe(), name);
}

}  // namespace riata
