// The sources of a mixture of data. Each is one value of --source: a TOML table on a line.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "options/options.h"

namespace riata {

struct DataSource {
  std::string name;
  std::optional<double> weight, repeats;
  std::map<std::string, OptionValue> keys;  // options that hold for its files alone
};

// Throws InputError for a broken one, or for some that don't go together.
std::vector<DataSource> read_sources(const std::vector<std::string>& tables);

// All but their files' names, for a record.
std::string describe_sources(const std::vector<DataSource>& sources);

}  // namespace riata
