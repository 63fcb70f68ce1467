#include "options/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "options/sources.h"

namespace riata {
namespace {

std::string value_hint(const Option& option) {
  if (!option.choices.empty()) {
    return fmt::format("{}{}", fmt::join(option.choices, ", "),
                       option.kind == Kind::kAmount ? ", N" : "");
  }
  switch (option.kind) {
    case Kind::kFlag:
      return "";
    case Kind::kInteger:
    case Kind::kAmount:
      return "N";
    case Kind::kSize:
      return "SIZE";
    case Kind::kReal:
      return "X";
    case Kind::kText:
      return "TEXT";
    case Kind::kPath:
      return "PATH";
    case Kind::kModel:
      return "NAME";
    case Kind::kTexts:
      return "TEXT...";
    case Kind::kPaths:
      return "PATH...";
  }
  return "";
}

std::string wrap(const std::string& text) {
  constexpr size_t kWidth = 92;
  std::istringstream words(text);
  std::string wrapped;
  size_t column = kWidth;
  for (std::string word; words >> word; column += word.size() + 1) {
    if (column + word.size() >= kWidth) {
      wrapped += "\n     ";
      column = 0;
    }
    wrapped += " " + word;
  }
  return wrapped;
}

std::string help_text(std::string_view command, const Job& job) {
  std::string text = fmt::format(
      "usage: {} [RECIPE.toml] [--flag value ...]\n\n{}\n"
      "Flag --run-dir is recipe key run_dir, and so on; a flag beats the recipe.\n",
      command, job.summary);
  for (const OptionGroup& group : option_table()) {
    std::string rows;
    for (const Option& option : group.options) {
      if ((option.steps & job.steps) == 0) continue;
      std::string help(option.help);
      if (!option.fallback.empty()) help += fmt::format(" (default {})", option.fallback);
      for (const Alias& alias : option.aliases) help += "; also " + flag_name(alias.name);
      rows += fmt::format("  {} {}{}\n", flag_name(option.name), value_hint(option), wrap(help));
    }
    if (!rows.empty()) text += fmt::format("\n{}:\n{}", group.title, rows);
  }
  return text;
}

}  // namespace

std::optional<std::string> requested_help(const std::vector<std::string>& arguments,
                                          std::string_view command, const Job& job) {
  for (const std::string& argument : join_texts_to_flags(arguments)) {
    if (argument == "--help" || argument == "-h") return help_text(command, job);
    if (argument == "--version") return "Riata " RIATA_VERSION "\n";
  }
  return std::nullopt;
}

std::string options_reference() {
  std::string page =
      "# Options\n\n"
      "`riata-options --reference` writes this page from the option table. "
      "[Recipes](recipes.md) says how\nto give options. A rerun that changes one marked * is "
      "refused, unless `--overwrite` is given.\n";
  for (const OptionGroup& group : option_table()) {
    page += fmt::format("\n## {}\n\n| Key | Value | Default | Meaning |\n|---|---|---|---|\n",
                        group.title);
    for (const Option& option : group.options) {
      std::string names = fmt::format("`{}`{}", option.name, option.changes_result ? " *" : "");
      for (const Alias& alias : option.aliases) names += fmt::format(", `{}`", alias.name);
      page += fmt::format("| {} | {} | {} | {} |\n", names, value_hint(option), option.fallback,
                          option.help);
    }
  }
  return page;
}

}  // namespace riata
