// Everything on disk is pieces: each format only lists where the parts of its tensors lie.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/dtype.h"
#include "store/files.h"

namespace riata {

using Shape = std::vector<int64_t>;

// Throws InputError for a negative size, or for more dimensions or elements than any model has.
int64_t element_count(const Shape& shape);

// One dimension of a strided piece. Strides count elements.
struct Axis {
  int64_t size = 0;
  int64_t tensor_stride = 0;
  int64_t file_stride = 0;
};

// Part of a tensor: a flat range, or with `axes` a strided box.
struct Piece {
  FileId file = 0;
  uint64_t offset = 0;  // Of the first element, in bytes from the start of the file.
  int64_t first = 0;    // The first element's flat index in the tensor.
  int64_t count = 0;
  std::vector<Axis> axes;        // Outermost first.
  std::optional<uint64_t> xxh3;  // Flat ranges only.
};

// A tensor as it lies in one file, such as one that torch.save wrote.
struct FileTensor {
  FileId file = 0;
  uint64_t offset = 0;
  DType dtype = DType::kF32;
  Shape shape;
  Shape strides;
};

// `part` as the box that starts at `corner` in a tensor of shape `whole`.
Piece place_box(const FileTensor& part, const Shape& corner, const Shape& whole);

struct Quantized;

struct StoredTensor {
  std::string name;
  Shape shape;
  DType dtype = DType::kF32;
  std::shared_ptr<Files> files;
  std::vector<Piece> pieces;  // In a catalog: sorted by `first`, and covering the tensor.
  std::shared_ptr<const Quantized> quantized;  // In place of pieces.

  [[nodiscard]] int64_t count() const { return element_count(shape); }
};

// A stretch of a file whose CRC-32 is known. One may hold pieces of many tensors.
struct CrcRecord {
  FileId file = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint32_t crc = 0;
};

class Catalog {
 public:
  // Throws InputError unless the pieces lie inside their files and cover the tensor once.
  void add(StoredTensor tensor);

  [[nodiscard]] const StoredTensor* find(std::string_view name) const;
  [[nodiscard]] const StoredTensor& at(std::string_view name) const;  // Or InputError.

  // In the order they were added.
  [[nodiscard]] const std::vector<StoredTensor>& tensors() const { return tensors_; }

  void add_record(const CrcRecord& record) { records_.push_back(record); }
  [[nodiscard]] const std::vector<CrcRecord>& records() const { return records_; }

 private:
  std::vector<StoredTensor> tensors_;
  std::map<std::string, size_t, std::less<>> index_;
  std::vector<CrcRecord> records_;
};

}  // namespace riata
