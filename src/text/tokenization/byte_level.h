// GPT-2's spelling of each byte as one printable character.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "text/utf8.h"

namespace riata::tokenization {

// Printable Latin-1 stands for itself; the other bytes take U+0100 onwards, in order.
inline constexpr std::array<char32_t, 256> kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 256;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters.at(byte) = printable ? byte : spare++;
  }
  return characters;
}();

// -1 for a character that stands for no byte.
inline constexpr std::array<int, 512> kByteOfCharacter = [] {
  std::array<int, 512> bytes{};
  bytes.fill(-1);
  for (size_t byte = 0; byte < 256; ++byte) {
    bytes.at(kCharacterOfByte.at(byte)) = static_cast<int>(byte);
  }
  return bytes;
}();

inline void append_byte_characters(std::string_view bytes, std::string& text) {
  for (const char byte : bytes) {
    const char32_t character = kCharacterOfByte.at(static_cast<unsigned char>(byte));
    if (character < 0x80) {
      text.push_back(byte);
    } else {
      append_utf8(character, text);
    }
  }
}

}  // namespace riata::tokenization
