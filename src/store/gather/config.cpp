#include "store/gather/config.h"

#include <boost/algorithm/string/replace.hpp>

#include "base/error.h"

namespace riata {
namespace {

// JSON has no such numbers, so while the config is parsed they are strings that start with NUL.
std::string disguised(std::string_view word) { return fmt::format(R"("\u0000{}")", word); }

}  // namespace

Json read_config(const SideFiles& side_files, const std::string& name) {
  const auto file = side_files.find(name);
  if (file == side_files.end()) return Json::object();
  Json config = parse_json(replace_non_finite(file->second, disguised), name);
  if (!config.is_object()) throw InputError("{} isn't a JSON object; restore the file", name);
  return config;
}

std::string dump_config(const Json& config) {
  std::string text = dump_json(config) + "\n";
  for (const char* word : {"Infinity", "-Infinity", "NaN"})
    boost::replace_all(text, disguised(word), word);
  return text;
}

}  // namespace riata
