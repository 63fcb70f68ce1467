// The safetensors format: a JSON header after its length, then the tensors end to end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "store/catalog.h"

namespace riata {

struct SafetensorsHeader {
  std::vector<std::pair<std::string, FileTensor>> tensors;  // In the order that they lie.
  // Where each lies in a larger tensor, if PyTorch's distributed checkpoints wrote the file.
  std::map<std::string, Shape> corners;
};

// Of the safetensors data that starts at `offset`.
SafetensorsHeader read_safetensors_header(Files& files, FileId file, uint64_t offset = 0);

// Adds the file's tensors in the order that they lie in it.
void list_safetensors(const std::shared_ptr<Files>& files, FileId file, Catalog& catalog);

class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    Shape shape;
    DType dtype = DType::kF32;

    [[nodiscard]] uint64_t bytes() const { return element_count(shape) * size_of(dtype); }
  };

  SafetensorsWriter(const fs::path& path, std::span<const Entry> entries);

  [[nodiscard]] uint64_t offset(size_t entry) const { return offsets_.at(entry); }
  [[nodiscard]] uint64_t size() const { return size_; }

  // Writes `bytes` at byte `position` of an entry.
  void write(size_t entry, uint64_t position, std::span<const std::byte> bytes);

  // Returns once the file is on the disk.
  void finish() const { file_.sync(); }

 private:
  File file_;
  std::vector<uint64_t> offsets_;
  uint64_t size_ = 0;
  uint64_t unflushed_ = 0;
};

}  // namespace riata
