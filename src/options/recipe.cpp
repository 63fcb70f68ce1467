#include <cctype>
#include <functional>
#include <sstream>

#include "base/error.h"
#include "base/places.h"
#include "options/sources.h"
#include "options/toml_file.h"

namespace riata {
namespace {

bool names_a_place(const Option& option) {
  return option.kind == Kind::kPath || option.kind == Kind::kPaths || option.kind == Kind::kModel;
}

// The folder's own name is no part of a pattern.
std::string under(const fs::path& folder, const std::string& word, const Option& option) {
  constexpr std::string_view kSpecial = "*?[]{}\\";
  const bool is_pattern = option.name.ends_with("_file") && !fs::exists(folder / word) &&
                          word.find_first_of(kSpecial) != std::string::npos;
  std::string escaped;
  for (const char c : folder.string()) {
    if (is_pattern && kSpecial.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return fs::path(escaped) / word;
}

// Replaces $NAME, ${NAME} and a leading ~/. $$ is a dollar sign.
std::string expand_variables(std::string text, const std::string& origin) {
  if (text.starts_with("~/")) text.replace(0, 1, "$HOME");
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    if (text[at + 1] == '$') {
      text.erase(at++, 1);
      continue;
    }
    const size_t brace = text[at + 1] == '{' ? 1 : 0;
    size_t end = at + 1 + brace;
    while (std::isalnum(static_cast<unsigned char>(text[end])) != 0 || text[end] == '_') ++end;
    const std::string name = text.substr(at + 1 + brace, end - at - 1 - brace);
    if (name.empty() || (brace != 0 && text[end] != '}')) {
      throw InputError("{}: write $NAME or ${{NAME}} for a variable, and $$ for a dollar sign",
                       origin);
    }
    const auto value = environment_variable(name.c_str());
    if (!value) throw InputError("{}: ${} is not set; export it, or write the path", origin, name);
    text.replace(at, end + brace - at, *value);
    at += value->size();
  }
  return text;
}

// `change` gets each file that a source names.
std::string with_files(
    toml::table source, const std::string& origin,
    const std::function<std::string(const Option&, const std::string&)>& change) {
  for (auto&& [key, node] : source) {
    const Option* option = find_option(key.str()).option;
    if (option == nullptr || !names_a_place(*option)) continue;
    toml::array files;
    for (const std::string& word : words_of(node, origin)) files.push_back(change(*option, word));
    source.insert_or_assign(key, std::move(files));
  }
  source.is_inline(true);
  std::ostringstream text;
  text << toml::toml_formatter(source, toml::format_flags::allow_unicode_strings);
  return text.str();
}

std::string place_in_recipe(const Option& option, std::string word, const fs::path& recipe,
                            const std::string& origin) {
  if (word.empty()) return word;
  word = expand_variables(word, origin);
  const bool is_hub_name = option.kind == Kind::kModel && !word.starts_with('.') &&
                           !fs::exists(recipe.parent_path() / word);
  return is_hub_name ? word : under(recipe.parent_path(), word, option);
}

std::vector<std::string> sources_of(const toml::node& node, const fs::path& recipe,
                                    const std::string& origin) {
  if (!node.is_array()) throw InputError("{} is a list; head each one [[source]]", origin);
  std::vector<std::string> sources;
  for (const toml::node& item : *node.as_array()) {
    sources.push_back(with_files(
        item.is_table() ? *item.as_table() : parse_inline_table(item.value_or(""), origin), origin,
        [&](const Option& option, const std::string& word) {
          return place_in_recipe(option, word, recipe, origin);
        }));
  }
  return sources;
}

Assignment read_key(const toml::key& key, const toml::node& node, const fs::path& path,
                    const Choices& flags) {
  const std::string line = fmt::format("{}, line {}", path.string(), key.source().begin.line);
  Assignment assignment{find_option(key.str()), {}, fmt::format("{}: {}", line, key.str())};
  const Option* option = assignment.spelling.option;
  if (option == nullptr && assignment.spelling.of_trainer == nullptr) {
    const std::string_view nearest = nearest_option(key.str());
    throw InputError("{}: there is no key {}; {}{}", line, key.str(),
                     nearest.empty() ? "--help lists all" : "the nearest is ", nearest);
  }
  const std::string& origin = assignment.origin;
  std::vector<std::string>& words = assignment.words;
  const bool is_replaced = option == nullptr || flags.contains(option->name);
  if (option != nullptr && option->name == "source") {
    if (!is_replaced && !flags.contains("train_file")) words = sources_of(node, path, origin);
  } else if (const auto* table = node.as_table()) {
    for (const auto& [name, value] : *table)
      words.push_back(fmt::format("{}={}", name.str(), words_of(value, origin).at(0)));
  } else {
    words = words_of(node, origin);
  }
  if (is_replaced || !names_a_place(*option)) return assignment;
  for (std::string& word : words) word = place_in_recipe(*option, word, path, origin);
  return assignment;
}

// Absolute, and safe from expand_variables.
std::string pin_place(const Option& option, const std::string& word) {
  if (option.name == "source")
    return with_files(parse_inline_table(word, "source"), "source", pin_place);
  if (!names_a_place(option) || (option.kind == Kind::kModel && !fs::exists(word))) return word;
  std::string pinned;
  for (const char c : under(fs::current_path(), word, option)) pinned.append(c == '$' ? 2 : 1, c);
  return pinned;
}

}  // namespace

std::vector<Assignment> read_recipe(const fs::path& path, const Choices& flags) {
  const toml::table recipe = read_toml(path, "A recipe");
  std::vector<Assignment> assignments;
  for (const auto& [key, node] : recipe) {
    // A [heading] only groups keys for the reader.
    const Option* option = find_option(key.str()).option;
    const bool takes_table = option != nullptr && option->name.ends_with("_pattern");
    if (const auto* section = node.as_table(); section != nullptr && !takes_table) {
      for (const auto& [name, value] : *section)
        assignments.push_back(read_key(name, value, path, flags));
    } else {
      assignments.push_back(read_key(key, node, path, flags));
    }
  }
  return assignments;
}

std::string write_recipe(const std::vector<std::pair<const Option*, OptionValue>>& values) {
  std::ostringstream recipe;
  for (const auto& [option, value] : values) {
    recipe << option->name << " = ";
    if (const auto* text = std::get_if<std::string>(&value)) {
      recipe << toml::value(pin_place(*option, *text));
    } else if (const auto* words = std::get_if<std::vector<std::string>>(&value)) {
      toml::array items;
      for (const std::string& word : *words) items.push_back(pin_place(*option, word));
      recipe << items;
    } else if (const auto* flag = std::get_if<bool>(&value)) {
      recipe << std::boolalpha << *flag;
    } else if (const auto* integer = std::get_if<int64_t>(&value)) {
      recipe << *integer;
    } else {
      recipe << fmt::format("{}", std::get<double>(value));
    }
    recipe << '\n';
  }
  return recipe.str();
}

}  // namespace riata
