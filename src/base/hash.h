#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/files.h"

struct XXH3_state_s;

namespace riata {

// XXH3, 64 bits. Stored files record these values, so the function must never change.
uint64_t hash_bytes(const void* data, size_t size);
inline uint64_t hash_text(std::string_view text) { return hash_bytes(text.data(), text.size()); }

// The same hash, of bytes that come in parts.
class Hasher {
 public:
  Hasher();
  Hasher& add_bytes(const void* data, size_t size);
  Hasher& add_number(uint64_t value) { return add_bytes(&value, sizeof value); }
  // The length goes in too, so that ("ab", "c") and ("a", "bc") differ.
  Hasher& add_text(std::string_view text) {
    return add_number(text.size()).add_bytes(text.data(), text.size());
  }
  Hasher& add_file(const fs::path& path);
  [[nodiscard]] uint64_t value() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

// Sixteen hexadecimal digits.
std::string to_hex(uint64_t hash);

}  // namespace riata
