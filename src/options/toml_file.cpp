#include "options/toml_file.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"

namespace riata {
namespace {

constexpr uint64_t kMaxBytes = 1 << 20;
// The TOML library limits the nesting of values, but recurses without limit on dotted keys.
constexpr int64_t kMaxDotsInLine = 2000;

}  // namespace

toml::table read_toml(const fs::path& path, std::string_view kind) {
  const std::string text = read_file(path, kMaxBytes);
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (std::ranges::count(line, '.') > kMaxDotsInLine) {
      throw InputError("{}, line {} holds over {} dots; break a long list into lines",
                       path.string(), number, kMaxDotsInLine);
    }
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError(
        "{}, line {}: {}. {} is UTF-8 TOML: key = value, with text in \"straight quotes\"",
        path.string(), error.source().begin.line, error.description(), kind);
  }
}

}  // namespace riata
