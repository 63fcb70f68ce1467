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
// Indented, and written atomically.
void write_json(const fs::path& path, const Json& value);

}  // namespace riata
