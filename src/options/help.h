#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "options/table.h"

namespace riata {

// The text to print if `arguments` ask for --help or --version.
std::optional<std::string> requested_help(const std::vector<std::string>& arguments,
                                          std::string_view command, const Job& job);

// The manual's page of options, in Markdown.
std::string options_reference();

}  // namespace riata
