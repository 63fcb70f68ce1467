#pragma once

#include <toml++/toml.h>

#include <string_view>

#include "base/files.h"

namespace riata {

// Throws an InputError that names the line. `kind` begins a sentence in it: "A recipe".
toml::table read_toml(const fs::path& path, std::string_view kind);

}  // namespace riata
