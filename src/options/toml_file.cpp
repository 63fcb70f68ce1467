#include "options/toml_file.h"

#include <algorithm>

#include "base/error.h"

namespace riata {
namespace {

// Room for the paths of some hundred thousand files.
constexpr uint64_t kMaxTomlBytes = 64 << 20;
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
  const std::string text = read_file(path, kMaxTomlBytes);
  check_dots(text, path);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError(
        "{}, line {}: {}. {} is UTF-8 TOML: key = value, with text in \"straight quotes\"",
        path.string(), error.source().begin.line, error.description(), kind);
  }
}

toml::table parse_inline_table(const std::string& text, const std::string& origin) {
  constexpr size_t kLongest = 1 << 20;
  std::string fault = "it is no table";
  try {
    if (text.size() > kLongest)
      throw InputError("{} is over 1 MiB; name its files by a glob", origin);
    check_dots(text, origin);
    toml::table all = toml::parse("table = " + text);
    if (toml::table* table = all["table"].as_table(); table != nullptr && all.size() == 1)
      return std::move(*table);
  } catch (const toml::parse_error& error) {
    fault = error.description();
  }
  throw InputError(R"({}: {}; write it like {{train_file = "a.jsonl", weight = 2}})", origin,
                   fault);
}

std::vector<std::string> words_of(const toml::node& node, const std::string& origin) {
  const auto word = [&](const toml::node& item) -> std::string {
    if (const auto* text = item.as_string()) return text->get();
    if (const auto* integer = item.as_integer()) return std::to_string(integer->get());
    if (const auto* real = item.as_floating_point()) return fmt::format("{}", real->get());
    if (const auto* flag = item.as_boolean()) return flag->get() ? "true" : "false";
    throw InputError("{} takes text in quotes, a number, true or false", origin);
  };
  if (!node.is_array()) return {word(node)};
  std::vector<std::string> words;
  for (const auto& item : *node.as_array()) words.push_back(word(item));
  return words;
}

}  // namespace riata
