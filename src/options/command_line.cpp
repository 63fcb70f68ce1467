#include <boost/program_options/errors.hpp>
#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <set>

#include "base/error.h"
#include "options/sources.h"
#include "options/trainer_arguments.h"

namespace riata {
namespace {

namespace po = boost::program_options;

po::options_description describe_flags() {
  po::options_description flags;
  const auto add = [&](std::string_view name, const Option& option, bool is_flag) {
    for (const std::string& spelling : std::set{std::string(name), flag_name(name).substr(2)}) {
      auto* value = po::value<std::vector<std::string>>();
      if (is_flag) value->implicit_value({}, "");
      if (option.is_list()) value->multitoken();
      flags.add_options()(spelling.c_str(), value);
    }
  };
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      const bool is_flag = option.kind == Kind::kFlag || option.kind == Kind::kAmount;
      add(option.name, option, is_flag);
      for (const Alias& alias : option.aliases) {
        add(alias.name, option, is_flag || !alias.implies.empty());
      }
    }
  }
  for (const TrainerArgument& argument : trainer_arguments()) {
    for (const std::string_view name : argument.names) {
      add(name, {.kind = name == "report_to" ? Kind::kTexts : Kind::kText}, /*is_flag=*/true);
    }
  }
  return flags;
}

void refuse_if_for_sbatch(const std::string& flag) {
  static const std::map<std::string, std::string> sbatch_flags{
      {"--nodes", "-N"},
      {"--ntasks", "-n"},
      {"--time", "-t"},
      {"--cpus-per-task", "-c"},
      {"--partition", "-p"},
      {"--account", "-A"},
      {"--job-name", "-J"},
      {"--gpus", "-G"},
      {"--qos", "-q"},
      {"--gres", "--gres"},
      {"--mem", "--mem"},
      {"--ntasks-per-node", "--ntasks-per-node"},
      {"--gpus-per-node", "--gpus-per-node"}};
  for (const auto& [long_name, short_name] : sbatch_flags) {
    if (flag == long_name || (short_name.size() == 2 && flag.starts_with(short_name))) {
      throw InputError("{} after the script's name doesn't reach sbatch: put {} before it", flag,
                       short_name);
    }
  }
}

[[noreturn]] void refuse_unknown(const std::string& flag, Steps accepted) {
  if ((accepted & kPlan) == 0) {
    refuse_if_for_sbatch(flag);
  } else if (flag.starts_with("-N") || flag.starts_with("-p")) {
    throw InputError("write {} as {}", flag, flag[1] == 'N' ? "--nodes" : "--partition");
  }
  const size_t name = std::min(flag.find_first_not_of('-'), flag.size());
  const std::string_view nearest = nearest_option(flag.substr(name));
  throw InputError("there is no option {}; {}--help lists all", flag,
                   nearest.empty() ? "" : "the nearest is " + flag_name(nearest) + ", and ");
}

// Unlike "--- {title}" or "--", which are values.
bool looks_like_flag(std::string_view word) {
  const std::string name = lower_case(word.substr(0, word.find('=')));
  return name.starts_with("--") && name.find_first_not_of('-') == 2 &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos;
}

std::vector<po::option> split(const std::vector<std::string>& arguments) {
  namespace style = po::command_line_style;
  const po::options_description flags = describe_flags();
  try {
    return po::command_line_parser(arguments)
        .options(flags)
        .style(style::allow_long | style::long_allow_adjacent | style::long_allow_next |
               style::long_case_insensitive)
        .allow_unregistered()
        .run()
        .options;
  } catch (const po::error& error) {
    throw InputError("{}", error.what());
  }
}

}  // namespace

// The library takes "--" for the end of the flags, and "--x y" for a flag, even as a value.
std::vector<std::string> join_texts_to_flags(const std::vector<std::string>& arguments) {
  std::vector<std::string> joined;
  for (const std::string& word : arguments) {
    const bool is_value = !joined.empty() && looks_like_flag(joined.back()) &&
                          word.starts_with('-') && !looks_like_flag(word);
    const Option* option = is_value ? find_option(joined.back().substr(2)).option : nullptr;
    if (option != nullptr && option->kind == Kind::kText) {
      joined.back() += "=" + word;
    } else {
      joined.push_back(word);
    }
  }
  return joined;
}

CommandLine read_command_line(const std::vector<std::string>& arguments, Steps accepted) {
  CommandLine line;
  for (const po::option& parsed : split(join_texts_to_flags(arguments))) {
    if (parsed.string_key.empty()) {
      const std::string& word = parsed.value.at(0);
      if (word.starts_with('-')) refuse_unknown(word, accepted);
      if (!line.recipe.empty() || !line.flags.empty()) {
        if (!line.recipe.empty() || !lower_case(word).ends_with(".toml")) {
          throw InputError("'{}' belongs to no flag; quote a value that holds spaces", word);
        }
      }
      line.recipe = word;
      continue;
    }
    const std::string flag = "--" + parsed.string_key;
    const Spelling spelling = find_option(parsed.string_key);
    if (parsed.unregistered) refuse_unknown(flag, accepted);
    if (spelling.option != nullptr && (spelling.option->steps & accepted) == 0) {
      refuse_if_for_sbatch(flag);
      throw InputError("no step of this job reads {}; leave it out", flag);
    }
    if (parsed.original_tokens.size() > 1 &&
        parsed.original_tokens[0].find('=') == std::string::npos &&
        looks_like_flag(parsed.value.at(0))) {
      throw InputError("{0} needs a value before {1}; if that is the value, write {0}={1}", flag,
                       parsed.value[0]);
    }
    line.flags.push_back({spelling, parsed.value, flag});
  }
  return line;
}

}  // namespace riata
