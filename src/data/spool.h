// A rank's examples, kept on disk until every rank knows where in the dataset its own belong.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"

namespace riata {

// Bytes that are written once and then read in order. The file has no name, so a kill leaves none.
class ScratchFile {
 public:
  explicit ScratchFile(fs::path folder) : folder_(std::move(folder)) {}

  template <typename T>
  void append(std::span<const T> values) {
    append_bytes({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  // Ends the writing, and goes back to the start.
  void rewind();
  template <typename T>
  void read(std::span<T> values) {
    read_bytes({reinterpret_cast<char*>(values.data()), values.size_bytes()});
  }

 private:
  void append_bytes(std::string_view bytes);
  void read_bytes(std::span<char> bytes);
  void flush();

  fs::path folder_;
  std::optional<File> file_;  // made only when the buffer fills
  std::string buffer_;
  uint64_t size_ = 0;
  uint64_t fetched_ = 0;
  size_t used_ = 0;
  bool is_writing_ = true;
};

struct SpooledSize {
  uint32_t tokens = 0;
  uint32_t reference_bytes = 0;
};

struct Spool {
  explicit Spool(const fs::path& folder) : sizes(folder), contents(folder) {}

  // `is_target` and `reference` are empty for a task without targets.
  void add_example(std::span<const int32_t> ids, std::span<const uint8_t> is_target = {},
                   std::string_view reference = {});
  // For --concatenate, where the examples are cut later.
  void add_to_stream(std::span<const int32_t> ids);

  ScratchFile sizes;     // a SpooledSize for each example
  ScratchFile contents;  // each example's ids, flags and reference
  int64_t examples = 0;
  int64_t tokens = 0;
};

// Cuts `total` tokens into blocks of `width`. The last is never one token long, which would have
// no label: it takes one from the block before.
struct Blocks {
  int64_t total = 0;
  int64_t width = 1;

  [[nodiscard]] int64_t count() const { return (total + width - 1) / width; }
  [[nodiscard]] int64_t begin(int64_t block) const {
    if (block >= count()) return total;
    const bool is_lone = block > 0 && block * width == total - 1 && width > 2;
    return block * width - (is_lone ? 1 : 0);
  }
};

}  // namespace riata
