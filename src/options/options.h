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

namespace riata {

using OptionValue = std::variant<bool, int64_t, double, std::string, std::vector<std::string>>;

// Option names with their values as text, for recording what a result was made with.
using Settings = std::map<std::string, std::string>;

// The options of one command: flags, over a recipe, over the table's defaults.
class Options {
 public:
  // Refuses a flag that none of `accepted` reads. A recipe may hold keys for any step.
  explicit Options(const std::vector<std::string>& arguments, Steps accepted = kEveryStep);

  // Whether the user set it.
  [[nodiscard]] bool given(std::string_view name) const { return given_.contains(name); }

  // Reading an option with no value and no default is an InputError that asks for it.
  [[nodiscard]] bool flag(std::string_view name) const;
  [[nodiscard]] int64_t integer(std::string_view name) const;
  [[nodiscard]] double real(std::string_view name) const;
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] fs::path path(std::string_view name) const { return text(name); }
  [[nodiscard]] std::vector<std::string> list(std::string_view name) const;

  // T is int64_t, double or std::string.
  template <typename T>
  [[nodiscard]] std::optional<T> if_given(std::string_view name) const {
    return given(name) ? std::optional(std::get<T>(value(name))) : std::nullopt;
  }

  [[nodiscard]] fs::path run_dir() const { return path("run_dir"); }
  [[nodiscard]] fs::path model_folder() const;
  // The one that the run trains if vocab_size is given, else --tokenizer, else the model's.
  [[nodiscard]] fs::path tokenizer_folder() const;

  // The options that change the result of `step`.
  [[nodiscard]] Settings result_settings(Steps step) const;
  // Every option that has a value. Lists have an item a line.
  [[nodiscard]] Settings all_settings() const;
  // A recipe that gives these options from any folder.
  [[nodiscard]] std::string to_recipe() const;

 private:
  [[nodiscard]] OptionValue value(std::string_view name) const;
  [[nodiscard]] bool has_value(const Option& option) const;

  std::map<std::string, OptionValue, std::less<>> given_;
  fs::path default_run_dir_;
};

// "learning_rate was 5e-05 and is now 0.001; ...", or nothing if the two agree. A name that
// `before` lacks comes from a later release, and agrees if it has its default.
std::string describe_changes(const Settings& before, const Settings& now);

}  // namespace riata
