// The one reader: fills any slice of any tensor from its pieces.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "store/catalog.h"

namespace riata {

// Uses a few MiB however large the slice, or for MXFP4 one packed expert. A piece with a checksum
// is checked the first time that any of it is read; if it fails, other copies of its file are
// tried, then InputError is thrown.
class PieceReader {
 public:
  // Writes elements [first, first + count) of the flattened tensor to `out`, as `dtype`.
  void read(const StoredTensor& tensor, int64_t first, int64_t count, DType dtype, void* out);

  // The same elements, in stretches that stay in the processor's cache. `sink` gets each with the
  // index of its first element. They come before their checksum is known, and come again from
  // another copy if it fails, so trust them only once this returns.
  using Sink = std::function<void(int64_t first, std::span<const std::byte> bytes)>;
  void stream(const StoredTensor& tensor, int64_t first, int64_t count, DType dtype,
              const Sink& sink);

 private:
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };

  void stream_dequantized(const Quantized& weight, Range wanted, DType dtype, const Sink& sink);
  void stream_mxfp4(const Quantized& weight, Range wanted, DType dtype, const Sink& sink);
  std::vector<float> decode(const Quantized& weight, Range wanted);
  void stream_flat(const StoredTensor& tensor, const Piece& piece, Range wanted, const Sink& sink);
  bool stream_copy(const StoredTensor& tensor, const Piece& piece, Range wanted, size_t copy,
                   const Sink& sink);
  void stream_boxes(const StoredTensor& tensor, Range wanted, const Sink& sink);
  void read_box(const StoredTensor& tensor, Piece box, Range wanted);

  std::vector<std::byte> raw_;
  std::vector<std::byte> assembled_;
  std::vector<std::byte> converted_;
  // The copy that passed its checksum, by the piece's file and offset.
  std::map<std::tuple<std::shared_ptr<Files>, FileId, uint64_t>, size_t> verified_;
};

}  // namespace riata
