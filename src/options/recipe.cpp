#include <cctype>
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

std::string to_word(const toml::node& node, const std::string& origin) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  throw InputError("{} takes text in quotes, a number, true or false", origin);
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
  if (const auto* items = node.as_array()) {
    for (const auto& item : *items) assignment.words.push_back(to_word(item, assignment.origin));
  } else {
    assignment.words.push_back(to_word(node, assignment.origin));
  }
  if (option == nullptr || !names_a_place(*option) || flags.contains(option->name))
    return assignment;
  for (std::string& word : assignment.words) {
    if (word.empty()) continue;
    word = expand_variables(word, assignment.origin);
    const fs::path beside = path.parent_path() / word;
    const bool hub_name =
        option->kind == Kind::kModel && !word.starts_with('.') && !fs::exists(beside);
    if (!hub_name) word = under(path.parent_path(), word, *option);
  }
  return assignment;
}

// Absolute, and safe from expand_variables.
std::string pin_place(const Option& option, const std::string& word) {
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
    if (const auto* section = node.as_table()) {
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
