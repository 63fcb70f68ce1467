#include "options/mixture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "options/sources.h"
#include "options/toml_file.h"

namespace riata {
namespace {

constexpr size_t kMostSources = 200;
constexpr size_t kLongestName = 60;
constexpr std::array<std::string_view, 7> kOwnOptions{
    "train_file",      "eval_file",       "text_field", "text_pair_field",
    "source_template", "target_template", "label_field"};

double share_of(const toml::node& node, const std::string& origin) {
  const double share = node.value<double>().value_or(0);
  if (!(share > 0 && share <= 1e6)) throw InputError("{} takes a number above 0", origin);
  return share;
}

DataSource read_source(const toml::table& table, const std::string& origin) {
  DataSource source;
  for (const auto& [key, node] : table) {
    const std::string place = fmt::format("{}: {}", origin, key.str());
    const std::string name = lower_case(key.str());
    const Option* option = find_option(name).option;
    if (name == "name") {
      source.name = words_of(node, place).at(0);
    } else if (name == "weight" || name == "repeats") {
      (name == "weight" ? source.weight : source.repeats) = share_of(node, place);
    } else if (option != nullptr && std::ranges::count(kOwnOptions, option->name) > 0) {
      source.keys[std::string(option->name)] = parse_value(*option, words_of(node, place), place);
    } else {
      throw InputError(
          "{} isn't a key of a source, which has name, weight, repeats, {}; in a recipe, put the "
          "other keys above the first [[source]]",
          place, fmt::join(kOwnOptions, ", "));
    }
  }
  const auto files = source.keys.find("train_file");
  if (files == source.keys.end() || std::get<std::vector<std::string>>(files->second).empty())
    throw InputError("{} has no train_file; name its files", origin);
  if (source.name.empty()) {
    const fs::path first = std::get<std::vector<std::string>>(files->second).front();
    const std::string whole = (first.has_filename() ? first : first.parent_path()).filename();
    source.name = whole.substr(0, std::min(whole.find('.', 1), kLongestName));
  }
  if (source.name.size() > kLongestName)
    throw InputError("{} has a name of over {} bytes; shorten it", origin, kLongestName);
  return source;
}

}  // namespace

std::vector<DataSource> read_sources(const std::vector<std::string>& tables) {
  if (tables.size() > kMostSources)
    throw InputError("a mixture may have {} sources; give some a list of files", kMostSources);
  std::vector<DataSource> sources;
  std::set<std::string> names;
  for (const std::string& text : tables) {
    const std::string origin = fmt::format("source {}", sources.size() + 1);
    const DataSource& source =
        sources.emplace_back(read_source(parse_inline_table(text, origin), origin));
    if (!names.insert(source.name).second)
      throw InputError("two sources are called {}; give each a name of its own", source.name);
    if (source.weight.has_value() != sources.front().weight.has_value() ||
        (source.weight && source.repeats)) {
      throw InputError(
          "the source {} doesn't count as the first does; give all a weight, or else none and "
          "perhaps repeats",
          source.name);
    }
  }
  return sources;
}

std::string describe_sources(const std::vector<DataSource>& sources) {
  std::vector<std::string> all;
  for (const DataSource& source : sources) {
    std::string& text =
        all.emplace_back(fmt::format("{} ({} {}", source.name, source.weight ? "weight" : "repeats",
                                     source.weight.value_or(source.repeats.value_or(1))));
    for (const auto& [key, value] : source.keys) {
      if (const auto* word = std::get_if<std::string>(&value))
        text += fmt::format(", {} {}", key, *word);
    }
    text += ")";
  }
  return sources.empty() ? std::string(kUnset) : fmt::to_string(fmt::join(all, ", "));
}

}  // namespace riata
