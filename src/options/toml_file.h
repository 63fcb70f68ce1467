#pragma once

#include <toml++/toml.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace riata {

// Throws an InputError that names the line. `kind` begins a sentence in it: "A recipe".
toml::table read_toml(const fs::path& path, std::string_view kind);

// The same for one table on a line, such as {weight = 2}.
toml::table parse_inline_table(const std::string& text, const std::string& origin);

// A value, or the items of a list, as they would be typed after a flag.
std::vector<std::string> words_of(const toml::node& node, const std::string& origin);

}  // namespace riata
