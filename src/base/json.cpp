#include "base/json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace riata {
namespace {

// The parser's own callback could count depth, but it makes parsing quadratic.
void check_depth(std::string_view text, std::string_view source) {
  int depth = 0;
  size_t line = 1;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    line += c == '\n' ? 1 : 0;
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      i += c == '\\' ? 1 : 0;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if ((c == '[' || c == '{') && ++depth > kMaxJsonDepth) {
      throw InputError("{}, line {}: JSON nests deeper than the limit of {} levels", source, line,
                       kMaxJsonDepth);
    }
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  check_depth(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InputError("{} is not valid JSON: {:.300}", source,
                     message.substr(message.find(' ') + 1));
  }
}

Json read_json(const fs::path& path) { return parse_json(read_file(path), path.string()); }

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string replace_non_finite(std::string_view text, std::string (*stand_in)(std::string_view)) {
  std::string result;
  for (bool is_quoted = false; !text.empty();) {
    std::string_view next = text.substr(0, text[0] == '\\' ? 2 : 1);
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!is_quoted && text.starts_with(word)) next = word;
    }
    result += next.size() > 2 ? stand_in(next) : next;
    is_quoted = is_quoted != (next == "\"");
    text.remove_prefix(next.size());
  }
  return result;
}

void write_json(const fs::path& path, const Json& value) {
  write_file_atomically(path, dump_json(value) + "\n");
}

}  // namespace riata
