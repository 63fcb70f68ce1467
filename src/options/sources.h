#pragma once

#include <string>
#include <utility>
#include <vector>

#include "options/options.h"

namespace riata {

// One flag or recipe key, before its value has been checked.
struct Assignment {
  Spelling spelling;
  std::vector<std::string> words;
  std::string origin;  // "--epochs" or "run.toml, line 3: epochs", for messages
};

// An option that the user has set, and where.
struct Choice {
  OptionValue value;
  std::string origin;
};
using Choices = std::map<std::string, Choice, std::less<>>;

// Throws an InputError that names both, unless they have one value.
void require_agreement(const Choice& first, const Choice& second);

struct CommandLine {
  fs::path recipe;
  std::vector<Assignment> flags;
};

// "--prompt", "-x" becomes "--prompt=-x", which nothing takes for a flag.
std::vector<std::string> join_texts_to_flags(const std::vector<std::string>& arguments);
CommandLine read_command_line(const std::vector<std::string>& arguments, Steps accepted);
// A path that one of `flags` replaces may name a variable that isn't set.
std::vector<Assignment> read_recipe(const fs::path& path, const Choices& flags);
std::string write_recipe(const std::vector<std::pair<const Option*, OptionValue>>& values);

OptionValue parse_value(const Option& option, const std::vector<std::string>& words,
                        const std::string& origin);

}  // namespace riata
