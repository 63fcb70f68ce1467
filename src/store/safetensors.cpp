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

std::string read_header(Files& files, FileId file) {
  const std::string length = files.read_text(file, 0, kLengthBytes);
  require(length != "version ", "it is only a Git LFS pointer (run git lfs pull)");
  const uint64_t size = ByteCursor(length).number(kLengthBytes);
  require(size <= kMaxHeaderBytes, "it doesn't start with a safetensors header");
  return files.read_text(file, kLengthBytes, size);
}

}  // namespace

void list_safetensors(const std::shared_ptr<Files>& files, FileId file, Catalog& catalog) {
  parse_json_file(*files, file, [&] {
    const std::string text = read_header(*files, file);
    const Json header = parse_json(text, "the header of " + files->describe(file));
    std::vector<StoredTensor> tensors;
    for (const auto& [name, entry] : json_object(header)) {
      if (name == "__metadata__") continue;
      StoredTensor tensor{name, json_shape(entry.at("shape")), json_dtype(entry.at("dtype")),
                          files};
      const int64_t begin = json_count(entry.at("data_offsets").at(0));
      const int64_t end = json_count(entry.at("data_offsets").at(1));
      if (end - begin != tensor.count() * static_cast<int64_t>(size_of(tensor.dtype))) {
        throw Malformed("the size of {:.200} doesn't fit its shape", name);
      }
      tensor.pieces = {{file, kLengthBytes + text.size() + begin, 0, tensor.count()}};
      tensors.push_back(std::move(tensor));
    }
    std::ranges::stable_sort(tensors, {},
                             [](const auto& tensor) { return tensor.pieces[0].offset; });
    uint64_t used = 0;
    for (StoredTensor& tensor : tensors) {
      if (tensor.count() > 0) {
        require(tensor.pieces[0].offset >= used, "two of its tensors overlap");
        used = tensor.pieces[0].offset + (tensor.count() * size_of(tensor.dtype));
      }
      catalog.add(std::move(tensor));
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
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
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
