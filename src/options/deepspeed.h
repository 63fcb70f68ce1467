// Reads a DeepSpeed config as options. docs/deepspeed.md lists the keys.
#pragma once

#include "options/sources.h"

namespace riata {

OptionGroup deepspeed_options();

// Adds what the file sets to what the flags and the recipe chose. Throws InputError if they
// disagree, or if the file asks for what would change the result and isn't implemented.
void apply_deepspeed(const fs::path& path, Choices& choices);

// Lists the file's keys that only tune DeepSpeed itself.
void log_deepspeed_tuning(const fs::path& path);

}  // namespace riata
