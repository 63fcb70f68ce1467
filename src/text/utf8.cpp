#include "text/utf8.h"

#include <utf8proc.h>

#include <array>
#include <cstdint>
#include <cstring>

namespace riata {
namespace {

struct Sequence {
  size_t length;  // of a broken one: the longest start that a valid character could have had
  bool valid;
};

// `bytes` begins with a byte that is not ASCII.
Sequence read_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {.length = 1, .valid = false};
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned low = 0x80;
  unsigned high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  const size_t length = utf8_length(bytes[0]);
  for (size_t i = 1; i < length; ++i) {
    const unsigned byte = i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0;
    if (byte < low || byte > high) return {.length = i, .valid = false};
    low = 0x80;
    high = 0xBF;
  }
  return {.length = length, .valid = true};
}

}  // namespace

size_t skip_ascii(std::string_view text, size_t at) {
  for (uint64_t word = 0; at + sizeof word <= text.size(); at += sizeof word) {
    std::memcpy(&word, &text[at], sizeof word);
    if ((word & 0x8080808080808080U) != 0) break;
  }
  while (at < text.size() && is_ascii(text[at])) ++at;
  return at;
}

size_t find_invalid_utf8(std::string_view bytes) {
  for (size_t at = skip_ascii(bytes, 0); at < bytes.size(); at = skip_ascii(bytes, at)) {
    const Sequence sequence = read_sequence(bytes.substr(at));
    if (!sequence.valid) return at;
    at += sequence.length;
  }
  return std::string_view::npos;
}

std::string replace_invalid_utf8(std::string_view bytes) {
  std::string text;
  for (size_t at = find_invalid_utf8(bytes); at != std::string_view::npos;
       at = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, at)).append("\uFFFD");
    bytes.remove_prefix(at + read_sequence(bytes.substr(at)).length);
  }
  return text.append(bytes);
}

void append_utf8(char32_t code_point, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(),
              bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code_point), bytes.data()));
}

}  // namespace riata
