// The split patterns of GPT-2, Llama 3 and Qwen2, written out for ASCII. A word that touches any
// other character goes to the regular expression, which is several times slower.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "text/tokenization/pattern.h"

namespace riata::tokenization {

namespace ascii {

enum Class : uint8_t { kLetter, kDigit, kSpace, kSymbol, kNotAscii, kEnd };

inline constexpr std::array<Class, 256> kClasses = [] {
  std::array<Class, 256> classes{};
  for (size_t byte = 0; byte < 256; ++byte) {
    Class& kind = classes.at(byte) = byte < 0x80 ? kSymbol : kNotAscii;
    if ((byte | 0x20U) >= 'a' && (byte | 0x20U) <= 'z') kind = kLetter;
    if (byte >= '0' && byte <= '9') kind = kDigit;
    if (byte == ' ' || (byte >= '\t' && byte <= '\r')) kind = kSpace;
  }
  return classes;
}();

inline Class class_at(std::string_view text, size_t at) {
  return at < text.size() ? kClasses.at(static_cast<unsigned char>(text[at])) : kEnd;
}

// What a scanner returns when only the regular expression can tell. No word is empty.
inline constexpr size_t kUndecided = 0;

inline size_t end_of_run(std::string_view text, size_t at, Class kind) {
  while (class_at(text, at) == kind) ++at;
  return class_at(text, at) == kNotAscii ? kUndecided : at;
}

// The length of the 's, 't, 're, 've, 'm, 'll or 'd that begins `text`, or 0.
inline size_t contraction(std::string_view text, bool any_case) {
  const auto letter = [&](size_t at) {
    if (class_at(text, at) != kLetter) return '\0';
    return any_case ? static_cast<char>(static_cast<unsigned char>(text[at]) | 0x20U) : text[at];
  };
  const char one = letter(1);
  if (one == 's' || one == 't' || one == 'm' || one == 'd') return 2;
  if (one == 'r' || one == 'v') return letter(2) == 'e' ? 3 : 0;
  return one == 'l' && letter(2) == 'l' ? 3 : 0;
}

// \s+(?!\S)|\s+ over a run of `length` spaces: the last one is left for the word after it.
inline size_t spaces(std::string_view text, size_t length) {
  return length > 1 && length < text.size() ? length - 1 : length;
}

inline bool is_newline(char byte) { return byte == '\r' || byte == '\n'; }

}  // namespace ascii

// Each scanner gives the length of the word that begins `text`.
struct Gpt2Scanner {
  static constexpr std::string_view kRegex =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

  static size_t scan(std::string_view text) {
    if (text[0] == '\'') {
      if (const size_t length = ascii::contraction(text, false); length != 0) return length;
    }
    const size_t start = text[0] == ' ' ? 1 : 0;
    const ascii::Class kind = ascii::class_at(text, start);
    if (kind == ascii::kNotAscii) return ascii::kUndecided;
    if (kind == ascii::kSpace || kind == ascii::kEnd) {
      return ascii::spaces(text, ascii::end_of_run(text, start, ascii::kSpace));
    }
    return ascii::end_of_run(text, start + 1, kind);
  }
};

// Llama 3 takes numbers three digits at a time, and Qwen2 one.
template <size_t kDigits>
struct Gpt4Scanner {
  static constexpr std::string_view kRegex =
      kDigits == 1 ? R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                     R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"
                   : R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                     R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

  static size_t scan(std::string_view text) {
    if (text[0] == '\'') {
      if (const size_t length = ascii::contraction(text, true); length != 0) return length;
    }
    const ascii::Class one = ascii::class_at(text, 0);
    const ascii::Class two = ascii::class_at(text, 1);
    if (one == ascii::kNotAscii || two == ascii::kNotAscii) return ascii::kUndecided;
    if (one == ascii::kDigit) return ascii::end_of_run(text.substr(0, kDigits), 1, ascii::kDigit);
    if (one == ascii::kLetter || (two == ascii::kLetter && !ascii::is_newline(text[0]))) {
      return ascii::end_of_run(text, 1, ascii::kLetter);
    }
    if (one == ascii::kSymbol || (text[0] == ' ' && two == ascii::kSymbol)) {
      size_t end = ascii::end_of_run(text, 1, ascii::kSymbol);
      while (end != ascii::kUndecided && end < text.size() && ascii::is_newline(text[end])) ++end;
      return end;
    }
    const size_t run = ascii::end_of_run(text, 1, ascii::kSpace);
    for (size_t end = run; end > 0; --end) {
      if (ascii::is_newline(text[end - 1])) return end;
    }
    return ascii::spaces(text, run);
  }
};

template <typename Scanner>
class WordScanner {
 public:
  // Calls visit(word) for each word. These patterns leave nothing between their matches.
  template <typename Visit>
  void for_each_word(std::string_view text, Visit visit) const {
    while (!text.empty()) {
      size_t length = Scanner::scan(text);
      if (length == ascii::kUndecided) {
        const auto match = regex_.find(text, 0);
        length = match ? match->end : text.size();
      }
      visit(text.substr(0, length));
      text.remove_prefix(length);
    }
  }

 private:
  Pattern regex_{Scanner::kRegex};
};

}  // namespace riata::tokenization
