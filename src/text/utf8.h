// Reading and writing UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace riata {

// The offset of the first byte that begins no valid character, or npos.
size_t find_invalid_utf8(std::string_view bytes);

// Puts U+FFFD in place of each broken sequence, as Python's errors="replace" does.
std::string replace_invalid_utf8(std::string_view bytes);

void append_utf8(char32_t code_point, std::string& text);

// The offset of the first byte at or after `at` that is not ASCII, or the size.
size_t skip_ascii(std::string_view text, size_t at);

inline bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

inline bool is_utf8_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80;
}

// The bytes in the character that begins with `lead`.
inline size_t utf8_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  if (byte < 0xE0) return byte < 0x80 ? 1 : 2;
  return byte < 0xF0 ? 3 : 4;
}

// Reads the character at `at` in valid UTF-8, and moves `at` past it.
inline char32_t next_code_point(std::string_view text, size_t& at) {
  const char lead = text[at++];
  char32_t code_point = static_cast<unsigned char>(lead);
  if (is_ascii(lead)) return code_point;
  const size_t length = utf8_length(lead);
  code_point &= 0x7FU >> length;
  for (size_t i = 1; i < length; ++i) {
    code_point = (code_point << 6U) | (static_cast<unsigned char>(text[at++]) & 0x3FU);
  }
  return code_point;
}

// Reads the character that ends at `at` in valid UTF-8, and moves `at` to its start.
inline char32_t previous_code_point(std::string_view text, size_t& at) {
  --at;
  while (is_utf8_continuation(text[at])) --at;
  size_t start = at;
  return next_code_point(text, start);
}

}  // namespace riata
