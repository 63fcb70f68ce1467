#include "store/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "store/dequantize.h"

namespace riata {
namespace {

constexpr int64_t kReadBytes = 1 << 20;
constexpr int64_t kWindowBytes = 8 << 20;      // Assembled at a time from strided pieces.
constexpr int64_t kCheapReadBytes = 16 << 10;  // Below this, two reads cost more than one.

int64_t width_of(const StoredTensor& tensor) { return static_cast<int64_t>(size_of(tensor.dtype)); }

// The first `size` bytes of a buffer that only grows.
std::span<std::byte> room(std::vector<std::byte>& buffer, int64_t size) {
  const auto bytes = static_cast<size_t>(size);
  if (buffer.size() < bytes) buffer.resize(bytes);
  return {buffer.data(), bytes};
}

void scatter(std::span<const Axis> axes, int64_t width, const std::byte* from, std::byte* to) {
  const Axis& axis = axes.front();
  if (axes.size() == 1 && axis.tensor_stride == 1 && axis.file_stride == 1) {
    std::memcpy(to, from, static_cast<size_t>(axis.size * width));
    return;
  }
  for (int64_t i = 0; i < axis.size; ++i) {
    const std::byte* source = from + (i * axis.file_stride * width);
    std::byte* target = to + (i * axis.tensor_stride * width);
    if (axes.size() == 1) {
      std::memcpy(target, source, static_cast<size_t>(width));
    } else {
      scatter(axes.subspan(1), width, source, target);
    }
  }
}

}  // namespace

void PieceReader::read(const StoredTensor& tensor, int64_t first, int64_t count, DType dtype,
                       void* out) {
  stream(tensor, first, count, dtype, [&](int64_t at, std::span<const std::byte> bytes) {
    const size_t offset = static_cast<size_t>(at - first) * size_of(dtype);
    std::memcpy(static_cast<std::byte*>(out) + offset, bytes.data(), bytes.size());
  });
}

void PieceReader::stream(const StoredTensor& tensor, int64_t first, int64_t count, DType dtype,
                         const Sink& sink) {
  if (first < 0 || count < 0 || count > tensor.count() - first) {
    throw std::out_of_range(fmt::format("{} has no elements {}+{}", tensor.name, first, count));
  }
  if (dtype != tensor.dtype && !(is_convertible(dtype) && is_convertible(tensor.dtype))) {
    throw InputError(
        "{} in {} is stored as {}, which can't be turned into {}; use weights that aren't "
        "quantised",
        tensor.name, tensor.files->describe(), name_of(tensor.dtype), name_of(dtype));
  }
  if (count == 0) return;
  if (tensor.quantized)
    return stream_dequantized(*tensor.quantized, {first, first + count}, dtype, sink);

  const Sink converting = [&](int64_t at, std::span<const std::byte> bytes) {
    const size_t elements = bytes.size() / size_of(tensor.dtype);
    const auto out = room(converted_, static_cast<int64_t>(elements * size_of(dtype)));
    convert(bytes.data(), tensor.dtype, out.data(), dtype, elements);
    sink(at, out);
  };
  const Sink& raw_sink = dtype == tensor.dtype ? sink : converting;
  const Range wanted{first, first + count};

  if (std::ranges::any_of(tensor.pieces, [](const Piece& piece) { return !piece.axes.empty(); })) {
    stream_boxes(tensor, wanted, raw_sink);
    return;
  }
  auto piece = std::prev(std::ranges::upper_bound(tensor.pieces, first, {}, &Piece::first));
  for (; piece != tensor.pieces.end() && piece->first < wanted.end; ++piece) {
    stream_flat(tensor, *piece, wanted, raw_sink);
  }
}

void PieceReader::stream_dequantized(const Quantized& weight, Range wanted, DType dtype,
                                     const Sink& sink) {
  if (weight.is_mxfp4()) return stream_mxfp4(weight, wanted, dtype, sink);
  for (int64_t at = wanted.begin; weight.levels && at < wanted.end; at += kReadBytes / 4) {
    const std::vector<float> values =
        decode(weight, {at, std::min(at + kReadBytes / 4, wanted.end)});
    const auto out = room(converted_, static_cast<int64_t>(values.size() * size_of(dtype)));
    convert(values.data(), DType::kF32, out.data(), dtype, values.size());
    sink(at, out);
  }
  if (weight.levels) return;
  const int64_t columns = weight.values.shape[1];
  const int64_t blocks_across = divide_up(columns, weight.block_columns);
  std::vector<float> scales(weight.scales.count());
  read(weight.scales, 0, weight.scales.count(), DType::kF32, scales.data());
  const std::array<float, 256> table = fp8_values(weight.values.dtype);
  std::vector<float> values;
  const auto scale = [&](int64_t first, std::span<const std::byte> bytes) {
    values.resize(bytes.size());
    for (int64_t i = 0; i < std::ssize(bytes);) {
      const int64_t row = (first + i) / columns;
      const int64_t column = (first + i) % columns;
      const float factor =
          scales[row / weight.block_rows * blocks_across + column / weight.block_columns];
      const int64_t run =
          std::min(weight.block_columns - column % weight.block_columns, columns - column);
      for (const int64_t end = std::min(i + run, std::ssize(bytes)); i < end; ++i)
        values[i] = factor * table[static_cast<size_t>(bytes[i])];
    }
    const auto out = room(converted_, static_cast<int64_t>(values.size() * size_of(dtype)));
    convert(values.data(), DType::kF32, out.data(), dtype, values.size());
    sink(first, out);
  };
  stream(weight.values, wanted.begin, wanted.end - wanted.begin, weight.values.dtype, scale);
}

std::vector<float> PieceReader::decode(const Quantized& weight, Range wanted) {
  const auto covering = [&](int64_t size) {
    return Range{wanted.begin / size, divide_up(wanted.end, size)};
  };
  const auto floats = [&](const StoredTensor& tensor, Range range) {
    std::vector<float> values(range.end - range.begin);
    read(tensor, range.begin, std::ssize(values), DType::kF32, values.data());
    return values;
  };
  const std::vector<float> levels = floats(weight.levels.value(), {0, weight.levels->count()});
  const int64_t per_byte = levels.size() == 16 ? 2 : 1;
  const Range blocks = covering(weight.block_columns);
  const Range bytes = covering(per_byte);
  const std::vector<float> scales =
      weight.nested ? decode(*weight.nested, blocks) : floats(weight.scales, blocks);
  std::vector<uint8_t> codes(bytes.end - bytes.begin);
  read(weight.values, bytes.begin, std::ssize(codes), DType::kU8, codes.data());
  std::vector<float> values;
  values.reserve(wanted.end - wanted.begin);
  for (int64_t i = wanted.begin; i < wanted.end; ++i) {
    const uint8_t byte = codes[i / per_byte - bytes.begin];
    const int code = per_byte == 1 ? byte : (i % 2 == 0 ? byte >> 4 : byte & 15);
    values.push_back(levels[code] *
                     (scales[i / weight.block_columns - blocks.begin] + weight.offset));
  }
  return values;
}

// A block of each output makes 32 whole rows of the transposed matrix.
void PieceReader::stream_mxfp4(const Quantized& weight, Range wanted, DType dtype,
                               const Sink& sink) {
  constexpr std::array<float, 16> kValues{0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                          -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  const int64_t outputs = weight.values.shape[1];
  const int64_t blocks = weight.values.shape[2];
  const int64_t band = 32 * outputs;
  std::vector<uint8_t> scales(outputs * blocks);
  std::vector<uint8_t> pairs(16 * scales.size());
  std::vector<float> values(band);
  for (int64_t at = wanted.begin; at < wanted.end; at = (at / band + 1) * band) {
    const int64_t expert = at / band / blocks;
    const int64_t block = at / band % blocks;
    if (at == wanted.begin || block == 0) {
      read(weight.scales, expert * std::ssize(scales), std::ssize(scales), DType::kU8,
           scales.data());
      read(weight.values, expert * std::ssize(pairs), std::ssize(pairs), DType::kU8, pairs.data());
    }
    for (int64_t output = 0; output < outputs; ++output) {
      const int64_t place = output * blocks + block;
      const float factor = std::ldexp(1.0F, scales[place] - 127);
      for (int64_t i = 0; i < 32; ++i)
        values[i * outputs + output] =
            factor * kValues[(pairs[16 * place + i / 2] >> (i % 2 * 4)) & 15];
    }
    const int64_t count = std::min(band - at % band, wanted.end - at);
    const auto out = room(converted_, count * static_cast<int64_t>(size_of(dtype)));
    convert(&values[at % band], DType::kF32, out.data(), dtype, count);
    sink(at, out);
  }
}

void PieceReader::stream_flat(const StoredTensor& tensor, const Piece& piece, Range wanted,
                              const Sink& sink) {
  const auto key = std::tuple(tensor.files, piece.file, piece.offset);
  if (const auto known = verified_.find(key); known != verified_.end()) {
    Piece trusted = piece;
    trusted.xxh3.reset();
    stream_copy(tensor, trusted, wanted, known->second, sink);
    return;
  }
  for (size_t copy = 0; copy < tensor.files->copies(piece.file).size(); ++copy) {
    if (!stream_copy(tensor, piece, wanted, copy, sink)) continue;
    if (piece.xxh3) verified_.emplace(key, copy);
    return;
  }
  throw InputError(
      "{} is damaged: elements {} to {} of {} fail their checksum; copy the file again, or use an "
      "earlier checkpoint",
      tensor.files->describe(piece.file), piece.first, piece.first + piece.count - 1, tensor.name);
}

// Returns false if the piece fails its checksum.
bool PieceReader::stream_copy(const StoredTensor& tensor, const Piece& piece, Range wanted,
                              size_t copy, const Sink& sink) {
  const int64_t width = width_of(tensor);
  Range span{piece.first, piece.first + piece.count};
  if (!piece.xxh3) span = {std::max(span.begin, wanted.begin), std::min(span.end, wanted.end)};

  Hasher hasher;
  for (int64_t at = span.begin; at < span.end; at += kReadBytes / width) {
    const int64_t end = std::min(span.end, at + (kReadBytes / width));
    const auto bytes = room(raw_, (end - at) * width);
    const auto skipped = static_cast<uint64_t>((at - piece.first) * width);
    tensor.files->read(piece.file, piece.offset + skipped, bytes, copy);
    if (piece.xxh3) hasher.add_bytes(bytes.data(), bytes.size());

    const Range part{std::max(at, wanted.begin), std::min(end, wanted.end)};
    if (part.begin >= part.end) continue;
    sink(part.begin, bytes.subspan(static_cast<size_t>((part.begin - at) * width),
                                   static_cast<size_t>((part.end - part.begin) * width)));
  }
  return !piece.xxh3 || hasher.value() == *piece.xxh3;
}

void PieceReader::stream_boxes(const StoredTensor& tensor, Range wanted, const Sink& sink) {
  const int64_t width = width_of(tensor);
  for (int64_t at = wanted.begin; at < wanted.end; at += kWindowBytes / width) {
    const Range window{at, std::min(wanted.end, at + (kWindowBytes / width))};
    const auto bytes = room(assembled_, (window.end - window.begin) * width);
    for (Piece box : tensor.pieces) {
      if (box.axes.empty()) box.axes = {{box.count, 1, 1}};
      read_box(tensor, std::move(box), window);
    }
    sink(at, bytes);
  }
}

// Halves the box until each part is outside the window, or inside it and compact in the file.
void PieceReader::read_box(const StoredTensor& tensor, Piece box, Range wanted) {
  const int64_t width = width_of(tensor);
  int64_t last = box.first;
  int64_t span = width;
  int64_t useful = width;
  for (const Axis& axis : box.axes) {
    last += (axis.size - 1) * axis.tensor_stride;
    span += (axis.size - 1) * axis.file_stride * width;
    useful *= axis.size;
  }
  if (last < wanted.begin || box.first >= wanted.end) return;

  const bool inside = box.first >= wanted.begin && last < wanted.end;
  if (inside && span <= std::clamp(2 * useful, kCheapReadBytes, kReadBytes)) {
    tensor.files->read(box.file, box.offset, room(raw_, span));
    scatter(box.axes, width, raw_.data(), &assembled_[(box.first - wanted.begin) * width]);
    return;
  }
  Axis& cut = *std::ranges::max_element(box.axes, {}, [inside](const Axis& axis) {
    return (axis.size - 1) * (inside ? axis.file_stride : axis.tensor_stride);
  });
  const int64_t size = cut.size;
  cut.size = size / 2;
  read_box(tensor, box, wanted);
  box.first += cut.size * cut.tensor_stride;
  box.offset += static_cast<uint64_t>(cut.size * cut.file_stride * width);
  cut.size = size - cut.size;
  read_box(tensor, std::move(box), wanted);
}

}  // namespace riata
