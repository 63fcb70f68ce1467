// A file's bytes, unpacked if need be, through a window that moves forward.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "data/input_files.h"

namespace riata {

class Unpacker;

// Offsets count unpacked bytes. A compressed file can only be read from its start, so each rank
// unpacks it up to the end of its range, and learns on the way where that range lies.
class ByteSource {
 public:
  ByteSource(const InputFile& file, ByteRange range);
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  ~ByteSource();

  // The bytes from offset() that are in memory. Valid until the window next grows.
  [[nodiscard]] std::string_view window() const { return std::string_view(buffer_).substr(start_); }
  [[nodiscard]] uint64_t offset() const { return unpacked_ - window().size(); }

  // Lengthens the window; false at the end of the file.
  bool grow();
  // Grows the window to `size` bytes; false if the file ends first.
  bool grow_to(size_t size) {
    while (buffer_.size() - start_ < size) {
      if (!grow()) return false;
    }
    return true;
  }
  // Drops bytes from the front of the window.
  void advance(size_t count) { start_ += count; }
  // Moves on to `target`, or to the end of the file.
  void skip_to(uint64_t target);
  // Moves on to the start of the range, and returns its offset.
  uint64_t skip_to_range();

  // For a byte that the window has reached.
  [[nodiscard]] bool is_before_range(uint64_t at) const { return at < range_begin_; }
  [[nodiscard]] bool is_past_range(uint64_t at) const { return at >= range_end_; }

  // How far the file has been read, as it lies on disk.
  [[nodiscard]] uint64_t position() const;

 private:
  static constexpr uint64_t kNotReached = std::numeric_limits<uint64_t>::max();

  File file_;
  uint64_t file_size_;
  ByteRange range_;
  std::unique_ptr<Unpacker> unpacker_;
  std::string buffer_;
  size_t start_ = 0;
  uint64_t unpacked_ = 0;
  uint64_t range_begin_ = kNotReached;
  uint64_t range_end_ = kNotReached;
};

// The number, from 1, of the line that holds the byte at `offset`. Reads the file up to there.
int64_t line_at(const InputFile& file, uint64_t offset);

}  // namespace riata
