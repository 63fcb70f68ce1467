// Character properties and normal forms, as the `tokenizers` library knows them.
#pragma once

#include <string>
#include <string_view>

namespace riata::tokenization {

bool is_whitespace(char32_t c);
bool is_number(char32_t c);
// Unicode's punctuation, and every ASCII symbol.
bool is_punctuation(char32_t c);
// Control, format and private-use characters.
bool is_control(char32_t c);
bool is_nonspacing_mark(char32_t c);
bool is_mark(char32_t c);

void append_lowercase(char32_t c, std::string& out);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

struct NormalForm {
  bool compatible;  // the K of NFKC and NFKD
  bool composed;
};

void append_normal_form(std::string_view text, NormalForm form, std::string& out);

// The end of the grapheme cluster that begins at `at`.
size_t end_of_grapheme(std::string_view text, size_t at);

}  // namespace riata::tokenization
