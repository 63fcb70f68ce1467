#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/files.h"
#include "options/table.h"
#include "options/tokenizer_choice.h"

namespace riata {

using OptionValue = std::variant<bool, int64_t, double, std::string, std::vector<std::string>>;

// Option names with their values as text, for recording what a result was made with.
using Settings = std::map<std::string, std::string>;

// The options of one command: flags, over a recipe, over the table's defaults. Each room derives a
// struct whose fields are filled from these, and only there can a value be read by its name.
class Options {
 public:
  // Refuses a flag that none of `accepted` reads. A recipe may hold keys for any step.
  explicit Options(const std::vector<std::string>& arguments, Steps accepted = kEveryStep);

  // Without the fields of a derived struct, to fill another from.
  [[nodiscard]] const Options& command() const { return *this; }

  // Whether the user set it.
  [[nodiscard]] bool given(std::string_view name) const { return given_.contains(name); }

  // Throws an InputError that asks for it, unless it has a value.
  void require(std::string_view name) const { static_cast<void>(value(name)); }

  [[nodiscard]] fs::path run_dir() const { return text("run_dir"); }
  [[nodiscard]] fs::path model_folder() const;
  // Where the tuned model goes.
  [[nodiscard]] fs::path output_folder() const {
    return if_given("output").value_or(run_dir() / "model");
  }
  // The one that the run trains if vocab_size is given, else --tokenizer, else the model's.
  [[nodiscard]] fs::path tokenizer_folder() const;
  // The tokenizer in `folder`, with --chat-template, --eos-token and --add-tokens.
  [[nodiscard]] TokenizerChoice with_token_changes(fs::path folder) const;

  // The options that change the result of `step`.
  [[nodiscard]] Settings result_settings(Steps step) const;
  // Every option that has a value. Lists have an item a line.
  [[nodiscard]] Settings all_settings() const;
  // A recipe that gives these options from any folder.
  [[nodiscard]] std::string to_recipe() const;
  // On what was given and changes nothing.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

  // For a step that does part of another's work.
  void set(const std::string& name, OptionValue value) { given_[name] = std::move(value); }
  void unset(const std::string& name) { given_.erase(name); }
  // With these in place of its own, and of those that they rule out.
  [[nodiscard]] Options with_keys(const std::map<std::string, OptionValue>& keys) const;
  // Takes on a setting, as it would a recipe's key, unless something given rules it out.
  void fall_back_on(const std::string& name, const std::string& setting);

 protected:
  [[nodiscard]] bool flag(std::string_view name) const { return std::get<bool>(value(name)); }
  [[nodiscard]] int64_t integer(std::string_view name) const {
    return std::get<int64_t>(value(name));
  }
  [[nodiscard]] double real(std::string_view name) const { return std::get<double>(value(name)); }
  [[nodiscard]] std::string text(std::string_view name) const {
    return std::get<std::string>(value(name));
  }
  // Empty unless it is given.
  [[nodiscard]] std::vector<std::string> list(std::string_view name) const {
    return if_given<std::vector<std::string>>(name).value_or(std::vector<std::string>());
  }
  [[nodiscard]] std::optional<std::string> if_given(std::string_view name) const {
    return if_given<std::string>(name);
  }
  template <typename T>
  [[nodiscard]] std::optional<T> if_given(std::string_view name) const {
    return given(name) ? std::optional(std::get<T>(value(name))) : std::nullopt;
  }

 private:
  using ByName = std::map<std::string, OptionValue, std::less<>>;

  void look_through_run();
  void look_through_adapter();
  void list_files_of_sources();
  [[nodiscard]] OptionValue value(std::string_view name) const;
  [[nodiscard]] bool has_value(const Option& option) const;

  ByName given_;
  fs::path default_run_dir_;
  std::vector<std::string> notes_;
};

// How an option's default stands in Settings.
std::string default_setting(std::string_view name);
inline constexpr std::string_view kUnset = "unset";

}  // namespace riata
