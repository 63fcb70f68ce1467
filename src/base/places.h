#pragma once

#include <optional>
#include <string>

#include "base/files.h"

namespace riata {

// The variable's value, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

// $RIATA_CACHE, else $SCRATCH/riata, else nothing: $HOME is too small on most clusters.
std::optional<fs::path> scratch_folder();

// Where riata-fetch downloads to.
fs::path hub_cache();

// `name` is a folder, or a hub name such as "openai-community/gpt2" whose files are cached.
std::optional<fs::path> try_find_model(const std::string& name);
// The same, but throws an InputError that says how to get the model.
fs::path find_model(const std::string& name);

}  // namespace riata
