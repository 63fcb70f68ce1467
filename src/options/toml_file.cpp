#include "options/toml_file.h"

#include <algorithm>

#include "base/error.h"

namespace riata {
namespace {

// Room for the paths of some hundred thousand files.
constexpr uint64_t kMaxBytes = 64 << 20;
// The TOML library limits the nesting of values, but recurses without limit on dotted keys.
constexpr int64_t kMaxDots = 2000;

// Past the string that opens at `at`.
size_t end_of_string(std::string_view text, size_t at) {
  const char quote = text[at];
  const std::string mark(text.substr(at, 3) == std::string(3, quote) ? 3 : 1, quote);
  for (at += mark.size(); at < text.size() && !text.substr(at).starts_with(mark); ++at) {
    if (quote == '"' && text[at] == '\\') ++at;
  }
  return mark.size() == 1 ? at + 1 : text.find_first_not_of(quote, at);
}

void check_dots(std::string_view text, const fs::path& path) {
  int64_t dots = 0;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    if (c == '.' && ++dots > kMaxDots) {
      throw InputError("{}, line {}: over {} dots stand outside quotes; write each key = value",
                       path.string(), std::ranges::count(text.substr(0, at), '\n') + 1, kMaxDots);
    }
    if (c == '"' || c == '\'') {
      at = end_of_string(text, at);
    } else {
      at = c == '#' ? text.find('\n', at) : at + 1;
    }
  }
}

}  // namespace

toml::table read_toml(const fs::path& path, std::string_view kind) {
  const std::string text = read_file(path, kMaxBytes);
  check_dots(text, path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError(
        "{}, line {}: {}. {} is UTF-8 TOML: key = value, with text in \"straight quotes\"",
        path.string(), error.source().begin.line, error.description(), kind);
  }
}

}  // namespace riata
