#include "store/safetensors.h"

#include <fcntl.h>

#include <algorithm>
#include <numeric>

#include "store/byte_cursor.h"
#include "store/json_file.h"

namespace riata {
namespace {

constexpr uint64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr uint64_t kFlushBytes = 16 << 20;

std::string read_header(Files& files, FileId file, uint64_t offset) {
  const std::string length = files.read_text(file, offset, kLengthBytes);
  if (length == "version ") throw Unsupported("it is only a Git LFS pointer (run git lfs pull)");
  const uint64_t size = ByteCursor(length).number(kLengthBytes);
  if (size > kMaxHeaderBytes) {
    throw Unsupported("its format is unknown: it doesn't start with a safetensors header");
  }
  return files.read_text(file, offset + kLengthBytes, size);
}

std::map<std::string, Shape> read_corners(const Json& metadata) {
  std::map<std::string, Shape> corners;
  if (!metadata.contains("DCP_SHARDING_INFO")) return corners;
  const Json sharding =
      parse_json(metadata["DCP_SHARDING_INFO"].get<std::string>(), "its sharding");
  for (const auto& [name, entry] : json_object(sharding)) {
    corners[name] = json_shape(entry.at("saved_offsets"));
  }
  return corners;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  if (element_count(shape) == 0) return strides;
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

}  // namespace

SafetensorsHeader read_safetensors_header(Files& files, FileId file, uint64_t offset) {
  return parse_json_file(files, file, [&] {
    const std::string text = read_header(files, file, offset);
    const Json json = parse_json(text, "the header of " + files.describe(file));
    SafetensorsHeader header;
    for (const auto& [name, entry] : json_object(json)) {
      if (name == "__metadata__") {
        header.corners = read_corners(entry);
        continue;
      }
      const Shape shape = json_shape(entry.at("shape"));
      const DType dtype = json_dtype(entry.at("dtype"));
      const int64_t begin = json_count(entry.at("data_offsets").at(0));
      const int64_t end = json_count(entry.at("data_offsets").at(1));
      if (end - begin != element_count(shape) * static_cast<int64_t>(size_of(dtype))) {
        throw Malformed("the size of {:.200} doesn't fit its shape", name);
      }
      header.tensors.emplace_back(
          name, FileTensor{file, offset + kLengthBytes + text.size() + begin, dtype, shape,
                           dense_strides(shape)});
    }
    std::ranges::stable_sort(header.tensors, {},
                             [](const auto& entry) { return entry.second.offset; });
    uint64_t used = 0;
    for (const auto& [name, tensor] : header.tensors) {
      if (element_count(tensor.shape) == 0) continue;
      require(tensor.offset >= used, "two of its tensors overlap");
      used = tensor.offset + (element_count(tensor.shape) * size_of(tensor.dtype));
    }
    return header;
  });
}

void list_safetensors(const std::shared_ptr<Files>& files, FileId file, Catalog& catalog) {
  const SafetensorsHeader header = read_safetensors_header(*files, file);
  parse_file(*files, file, [&] {
    for (const auto& [name, tensor] : header.tensors) {
      catalog.add({name,
                   tensor.shape,
                   tensor.dtype,
                   files,
                   {{file, tensor.offset, 0, element_count(tensor.shape)}}});
    }
  });
}

SafetensorsWriter::SafetensorsWriter(const fs::path& path, std::span<const Entry> entries)
    : file_(path, File::Mode::kCreate), offsets_(entries.size()) {
  // The format allows no padding, so wider types come first to keep every tensor aligned.
  std::vector<size_t> order(entries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return size_of(entries[i].dtype); });

  Json header{{"__metadata__", {{"format", "pt"}}}};
  for (const size_t i : order) {
    const Entry& entry = entries[i];
    if (header.contains(entry.name)) throw InputError("two tensors are named {}", entry.name);
    offsets_[i] = std::exchange(size_, size_ + entry.bytes());
    header[entry.name] = {{"dtype", name_of(entry.dtype)},
                          {"shape", entry.shape},
                          {"data_offsets", {offsets_[i], size_}}};
  }
  std::string text = dump_json(header, -1);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  file_.write_at(0, &length, kLengthBytes);
  file_.write_at(kLengthBytes, text.data(), length);
  for (uint64_t& offset : offsets_) offset += kLengthBytes + length;
  size_ += kLengthBytes + length;
  // Writing into reserved space is cheaper. Where it can't be reserved, the writes will tell.
  static_cast<void>(
      fallocate(file_.descriptor(), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(size_)));
}

void SafetensorsWriter::write(size_t entry, uint64_t position, std::span<const std::byte> bytes) {
  file_.write_at(offset(entry) + position, bytes.data(), bytes.size());
  unflushed_ += bytes.size();
  if (unflushed_ < kFlushBytes) return;
  // The disk starts now, so `finish` has little left to wait for. It reports any failure too.
  static_cast<void>(sync_file_range(file_.descriptor(), 0, 0, SYNC_FILE_RANGE_WRITE));
  unflushed_ = 0;
}

}  // namespace riata
