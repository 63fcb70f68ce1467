// Reads fields one after another from untrusted bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "store/malformed.h"

namespace riata {

class ByteCursor {
 public:
  explicit ByteCursor(std::string_view bytes) : rest_(bytes) {}

  [[nodiscard]] std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t size) {
    require(size <= rest_.size(), "it ends in the middle of a field");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  // Little-endian, of at most 8 bytes.
  uint64_t number(size_t size) {
    const std::string_view bytes = take(size);
    uint64_t value = 0;
    for (size_t i = size; i-- > 0;) value = (value << 8U) | static_cast<uint8_t>(bytes[i]);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

 private:
  std::string_view rest_;
};

// What ByteCursor::number(8) reads.
inline void append_number(std::string& bytes, uint64_t value) {
  for (int byte = 0; byte < 8; ++byte) bytes += static_cast<char>(value >> (8 * byte));
}

}  // namespace riata
