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

void write_json(const fs::path& path, const Json& value) {
  write_file_atomically(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace riata
