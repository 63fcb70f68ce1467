#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "base/files.h"

namespace riata {

// Only declared here: a source file that looks inside includes <nlohmann/json.hpp>.
using Json = nlohmann::json;

inline constexpr int kMaxJsonDepth = 128;

// Throws an InputError that names `source` and the line if the text is broken or nests too deep.
Json parse_json(std::string_view text, std::string_view source);
Json read_json(const fs::path& path);
// Indented unless `indent` is -1. Text that isn't UTF-8 is repaired.
std::string dump_json(const Json& value, int indent = 2);
// Python writes NaN and Infinity, which JSON lacks. Puts `stand_in(word)` in the place of each.
std::string replace_non_finite(std::string_view text, std::string (*stand_in)(std::string_view));
// Indented, and written atomically.
void write_json(const fs::path& path, const Json& value);

}  // namespace riata
