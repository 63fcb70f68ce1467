#include "options/options.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/places.h"
#include "options/adapter_folder.h"
#include "options/deepspeed.h"
#include "options/mixture.h"
#include "options/sources.h"
#include "options/trainer_arguments.h"

namespace riata {
namespace {

// Of options that exclude each other, one that is given nearer rules the other out.
constexpr std::array<std::array<std::string_view, 2>, 8> kRivals{{
    {"train_file", "source"},
    {"epochs", "max_steps"},
    {"batch_size", "per_device_train_batch_size"},
    {"batch_size", "gradient_accumulation_steps"},
    {"warmup_steps", "warmup_ratio"},
    {"eval_file", "eval_fraction"},
    {"text_field", "source_template"},
    {"vocab_size", "tokenizer"},
}};

template <typename Map>
bool is_ruled_out(std::string_view name, const Map& nearer) {
  // A max_steps overrides epochs by itself, or with -1 hands over to it.
  return name != "epochs" && std::ranges::any_of(kRivals, [&](const auto& pair) {
           return (name == pair[0] && nearer.contains(pair[1])) ||
                  (name == pair[1] && nearer.contains(pair[0]));
         });
}

const Option& declared(std::string_view name) {
  const Option* option = find_option(name).option;
  if (option == nullptr) throw Error("the option table has no {}", name);
  return *option;
}

bool has_default(const Option& option) {
  return !option.fallback.empty() || option.kind == Kind::kFlag;
}

OptionValue default_value(const Option& option) {
  const std::string word(option.fallback.empty() ? "false" : option.fallback);
  return parse_value(option, {word}, flag_name(option.name));
}

std::string to_text(const OptionValue& value) {
  return std::visit(
      []<typename T>(const T& held) {
        if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          return fmt::format("{}", fmt::join(held, "\n"));
        } else {
          return fmt::format("{}", held);
        }
      },
      value);
}

// A repeated flag extends a list or replaces a value. Two names for one option must agree.
Choices resolve(const std::vector<Assignment>& assignments, std::vector<std::string>& idle) {
  Choices choices;
  for (const auto& [spelling, typed, origin] : assignments) {
    if (spelling.of_trainer != nullptr) {
      require_harmless(*spelling.of_trainer, typed, origin);
      idle.push_back(origin.substr(origin.rfind(' ') + 1));
      continue;
    }
    std::vector<std::string> words = typed;
    if (!spelling.implies.empty()) {
      if (!std::get<bool>(parse_value({.kind = Kind::kFlag}, words, origin))) continue;
      words = {std::string(spelling.implies)};
    }
    const std::string name(spelling.option->name);
    const bool is_list = spelling.option->is_list();
    if (is_list && choices.contains(name)) {
      const auto& earlier = std::get<std::vector<std::string>>(choices[name].value);
      words.insert(words.begin(), earlier.begin(), earlier.end());
    }
    const Choice choice{parse_value(*spelling.option, words, origin), origin};
    if (!is_list && choices.contains(name) &&
        flag_name(choices[name].origin) != flag_name(origin)) {
      require_agreement(choices[name], choice);
    }
    choices[name] = choice;
  }
  return choices;
}

}  // namespace

void require_agreement(const Choice& first, const Choice& second) {
  if (first.value == second.value) return;
  throw InputError("{} and {} disagree ({} and {}); keep one", first.origin, second.origin,
                   to_text(first.value), to_text(second.value));
}

Options::Options(const std::vector<std::string>& arguments, Steps accepted) {
  const CommandLine line = read_command_line(arguments, accepted);
  std::vector<std::string> idle;
  Choices choices = resolve(line.flags, idle);
  if (!line.recipe.empty()) {
    Choices recipe = resolve(read_recipe(line.recipe, choices), idle);
    std::erase_if(recipe, [&](const auto& key) { return is_ruled_out(key.first, choices); });
    choices.merge(recipe);
  }
  if (choices.contains("deepspeed")) {
    apply_deepspeed(std::get<std::string>(choices["deepspeed"].value), choices);
  }
  for (const auto& [name, choice] : choices) given_.emplace(name, choice.value);
  default_run_dir_ = scratch_folder().value_or("") / "runs" /
                     (line.recipe.empty() ? fs::path("default") : line.recipe.stem());
  look_through_run();
  look_through_adapter();
  list_files_of_sources();
  if (!idle.empty()) {
    notes_.push_back(
        fmt::format("these arguments of Trainer's change nothing here: {}", fmt::join(idle, ", ")));
  }
  if (given("epochs") && integer("max_steps") >= 0) {
    notes_.push_back(
        fmt::format("{} overrides {}", choices["max_steps"].origin, choices["epochs"].origin));
  }
}

// A run's folder stands for the model that it has made.
void Options::look_through_run() {
  for (const char* name : {"model", "adapter", "tokenizer"}) {
    const fs::path folder = if_given(name).value_or("");
    if (folder.empty() || fs::exists(folder / "config.json") || !fs::exists(folder / "recipe.toml"))
      continue;
    std::vector<std::string> idle;
    Choices recipe = resolve(read_recipe(folder / "recipe.toml", {}), idle);
    const fs::path made = recipe.contains("output") && !fs::exists(folder / "model")
                              ? fs::path(std::get<std::string>(recipe["output"].value))
                              : folder / "model";
    if (fs::exists(folder / "unfinished") || !fs::exists(made)) {
      throw InputError("{} {} is a run that has no finished model; let its job end first",
                       flag_name(name), folder.string());
    }
    set(name, made.string());
  }
}

// So what needs only the files needn't know of mixtures.
void Options::list_files_of_sources() {
  if (list("source").empty()) return unset("source");
  if (given("train_file"))
    throw InputError("train_file and source both say what to train on; make each file a source");
  std::vector<std::string> files;
  for (const DataSource& source : read_sources(list("source"))) {
    std::ranges::copy(std::get<std::vector<std::string>>(source.keys.at("train_file")),
                      std::back_inserter(files));
  }
  set("train_file", files);
}

Options Options::with_keys(const std::map<std::string, OptionValue>& keys) const {
  Options changed = *this;
  std::erase_if(changed.given_, [&](const auto& key) {
    return key.first != "eval_fraction" &&
           is_ruled_out(key.first, ByName(keys.begin(), keys.end()));
  });
  for (const auto& [name, value] : keys) changed.set(name, value);
  return changed;
}

// So no step has to know that --model may name an adapter.
void Options::look_through_adapter() {
  const auto folder = given("model") ? try_find_model(text("model")) : std::nullopt;
  if (!folder || !is_adapter_folder(*folder)) return;
  if (given("adapter")) {
    throw InputError("--model {} is an adapter itself; give its base model, or leave --adapter out",
                     text("model"));
  }
  if (fs::exists(*folder / "tokenizer.json")) fall_back_on("tokenizer", text("model"));
  set("adapter", text("model"));
  set("model", base_of_adapter(*folder));
}

void Options::fall_back_on(const std::string& name, const std::string& setting) {
  if (given(name) || setting == kUnset || is_ruled_out(name, given_)) return;
  set(name, parse_value(declared(name), {setting}, name));
}

bool Options::has_value(const Option& option) const {
  return given(option.name) || has_default(option) || option.name == "run_dir";
}

OptionValue Options::value(std::string_view name) const {
  const Option& option = declared(name);
  if (!has_value(option)) throw InputError("{} is needed: {}", flag_name(name), option.help);
  if (given(name)) return given_.find(name)->second;
  return name == "run_dir" ? OptionValue(default_run_dir_.string()) : default_value(option);
}

fs::path Options::model_folder() const {
  if (given("adapter") && !try_find_model(text("model"))) {
    refuse_missing_base(text("model"), text("adapter"));
  }
  return find_model(text("model"));
}

fs::path Options::tokenizer_folder() const {
  if (!given("vocab_size")) return find_model(text(given("tokenizer") ? "tokenizer" : "model"));
  if (given("tokenizer")) {
    throw InputError("--vocab-size trains a tokenizer and --tokenizer names one; keep one");
  }
  return run_dir() / "tokenizer";
}

TokenizerChoice Options::with_token_changes(fs::path folder) const {
  TokenizerChoice choice{std::move(folder), {}, if_given("eos_token"), list("add_tokens")};
  const std::optional<std::string> name = if_given("chat_template");
  if (!name) return choice;
  if (name->find("{{") != std::string::npos)
    throw InputError("--chat-template takes a file or a model; save the template as a file");
  if (name->ends_with(".jinja") && !fs::exists(*name))
    throw InputError("--chat-template {} doesn't exist; check the path", *name);
  choice.chat_template = fs::is_regular_file(*name) ? fs::path(*name) : find_model(*name);
  return choice;
}

Settings Options::result_settings(Steps step) const {
  Settings settings;
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      if (!option.changes_result || (option.steps & step) == 0) continue;
      settings.emplace(option.name, has_value(option) ? to_text(value(option.name)) : kUnset);
    }
  }
  return settings;
}

Settings Options::all_settings() const {
  Settings settings;
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      if (has_value(option)) settings.emplace(option.name, to_text(value(option.name)));
    }
  }
  return settings;
}

std::string Options::to_recipe() const {
  // Defaults are comments, since some options can't be given together. Nor is overwrite kept:
  // it is consent to one replacement. A DeepSpeed file has been turned into options.
  std::vector<std::pair<const Option*, OptionValue>> chosen;
  std::string defaults;
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      if (!has_value(option) || option.name == "overwrite" || option.name == "deepspeed") continue;
      if (option.name == "train_file" && given("source")) continue;
      if (given(option.name) || option.name == "run_dir") {
        chosen.emplace_back(&option, value(option.name));
      } else {
        defaults += "# " + write_recipe({{&option, value(option.name)}});
      }
    }
  }
  return write_recipe(chosen) + "\n# Left at their defaults:\n" + defaults;
}

std::string default_setting(std::string_view name) {
  const Option* option = find_option(name).option;
  return option != nullptr && has_default(*option) ? to_text(default_value(*option))
                                                   : std::string(kUnset);
}

}  // namespace riata
