#include "text/tokenization/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "text/tokenization/unicode_age.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

using CodePoint = utf8proc_int32_t;

utf8proc_category_t category(char32_t c) { return utf8proc_category(static_cast<CodePoint>(c)); }

int combining_class(CodePoint c) {
  const int value = utf8proc_get_property(c)->combining_class;
  return value != 0 && is_after_unicode_9(static_cast<char32_t>(c)) ? 0 : value;
}

void append_decomposed(char32_t c, bool compatible, std::vector<CodePoint>& out) {
  std::array<CodePoint, 18> parts{};  // U+FDFA has the most
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatible ? UTF8PROC_COMPAT : 0));
  const auto whole = static_cast<CodePoint>(c);
  const auto count = utf8proc_decompose_char(whole, parts.data(), parts.size(), options, nullptr);
  if (count < 1 || count > std::ssize(parts)) throw Error("cannot decompose U+{:04X}", whole);
  if (parts[0] == whole || is_after_unicode_9(c)) {
    out.push_back(whole);
  } else {
    out.insert(out.end(), parts.begin(), parts.begin() + count);
  }
}

// utf8proc_map would do this in quadratic time, which a long run of marks makes felt.
void order_marks(std::vector<CodePoint>& characters) {
  const auto is_starter = [](CodePoint c) { return combining_class(c) == 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if_not(end, characters.end(), is_starter);
    end = std::find_if(begin, characters.end(), is_starter);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
}

// Replaces `starter` if it composes with `next`.
bool compose_pair(CodePoint& starter, CodePoint next) {
  std::array pair = {starter, next};
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), 2, options) != 1) return false;
  if (is_after_unicode_9(static_cast<char32_t>(pair[0]))) return false;
  starter = pair[0];
  return true;
}

void compose(std::vector<CodePoint>& characters) {
  size_t size = 0;
  CodePoint* starter = nullptr;
  int last_class = -1;  // of the last mark kept since the starter
  for (const CodePoint c : characters) {
    const int mark_class = combining_class(c);
    if (starter != nullptr && last_class < mark_class && compose_pair(*starter, c)) continue;
    characters[size] = c;
    if (mark_class == 0) starter = &characters[size];
    last_class = mark_class == 0 ? -1 : mark_class;
    ++size;
  }
  characters.resize(size);
}

}  // namespace

bool is_whitespace(char32_t c) {
  if (c < 0x100) return c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85 || c == 0xA0;
  const auto kind = category(c);
  return kind >= UTF8PROC_CATEGORY_ZS && kind <= UTF8PROC_CATEGORY_ZP;
}

bool is_number(char32_t c) {
  const auto kind = category(c);
  return kind >= UTF8PROC_CATEGORY_ND && kind <= UTF8PROC_CATEGORY_NO && !is_after_unicode_16(c);
}

bool is_punctuation(char32_t c) {
  const auto kind = category(c);
  if (c < 0x80) return kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_SO;
  if (c == 0x166D || c == 0x111C9) return true;  // until Unicode moved them
  return kind >= UTF8PROC_CATEGORY_PC && kind <= UTF8PROC_CATEGORY_PO && !is_after_unicode_8(c);
}

bool is_control(char32_t c) {
  const auto kind = category(c);
  return kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CO ||
         (kind == UTF8PROC_CATEGORY_CF && !is_after_unicode_8(c));
}

bool is_nonspacing_mark(char32_t c) {
  if (c == 0x1734 || c == 0x1171E) return true;  // until Unicode moved them
  return category(c) == UTF8PROC_CATEGORY_MN && !is_after_unicode_8(c);
}

bool is_mark(char32_t c) {
  if (c == 0x1CF2 || c == 0x1CF3) return true;  // until Unicode moved them
  const auto kind = category(c);
  return kind >= UTF8PROC_CATEGORY_MN && kind <= UTF8PROC_CATEGORY_ME && !is_after_unicode_9(c);
}

void append_lowercase(char32_t c, std::string& out) {
  const auto small = static_cast<char32_t>(utf8proc_tolower(static_cast<CodePoint>(c)));
  append_utf8(small == c || is_after_unicode_16(c) ? c : small, out);
  if (c == U'\u0130') out += "\u0307";  // the one capital whose small form is two characters
}

std::string_view trim_start(std::string_view text) {
  for (size_t end = 0; !text.empty() && is_whitespace(next_code_point(text, end)); end = 0) {
    text.remove_prefix(end);
  }
  return text;
}

std::string_view trim_end(std::string_view text) {
  for (size_t end = text.size(); end > 0 && is_whitespace(previous_code_point(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

void append_normal_form(std::string_view text, NormalForm form, std::string& out) {
  std::vector<CodePoint> run;
  for (size_t at = 0; at < text.size();) {
    // ASCII stays as it is, except that its last letter may take the accent that follows.
    size_t end = skip_ascii(text, at);
    if (end > at && end < text.size()) --end;
    out.append(text.substr(at, end - at));
    at = end;
    run.clear();
    while (at < text.size() && (run.empty() || !is_ascii(text[at]))) {
      append_decomposed(next_code_point(text, at), form.compatible, run);
    }
    order_marks(run);
    if (form.composed) compose(run);
    for (const CodePoint c : run) append_utf8(static_cast<char32_t>(c), out);
  }
}

size_t end_of_grapheme(std::string_view text, size_t at) {
  utf8proc_int32_t state = 0;
  auto previous = static_cast<CodePoint>(next_code_point(text, at));
  for (size_t next = at; next < text.size(); at = next) {
    const auto c = static_cast<CodePoint>(next_code_point(text, next));
    if (utf8proc_grapheme_break_stateful(previous, c, &state) ||
        is_after_unicode_16(static_cast<char32_t>(c)))
      break;
    previous = c;
  }
  return at;
}

}  // namespace riata::tokenization
