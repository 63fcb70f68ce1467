#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace riata {

// A set of steps. Each step is an executable, and a job is one step or several.
using Steps = unsigned;
inline constexpr Steps kTokenizer = 1;
inline constexpr Steps kPreprocess = 2;
inline constexpr Steps kTrain = 4;
inline constexpr Steps kGather = 8;
inline constexpr Steps kEvaluate = 16;
inline constexpr Steps kGenerate = 32;
inline constexpr Steps kReport = 64;
inline constexpr Steps kPlan = 128;
inline constexpr Steps kCheck = 256;
inline constexpr Steps kSubmit = 512;
inline constexpr Steps kFinetune = kTokenizer | kPreprocess | kTrain | kGather | kEvaluate;
inline constexpr Steps kEveryStep = kFinetune | kGenerate | kReport | kPlan | kCheck | kSubmit;

struct Job {
  std::string_view name;
  Steps steps;
  std::string_view summary;
};
const std::vector<Job>& jobs();

enum class Kind : uint8_t {
  kFlag,
  kInteger,
  kSize,  // bytes, read as an integer: "5GB", "512MiB"
  kReal,
  kText,
  kAmount,  // a whole number or one of the choices, read as text; true is "all" and false "none"
  kPath,
  kModel,  // a folder or a hub name
  kTexts,
  kPaths,
};

// Another name for an option, mostly Hugging Face Trainer's.
struct Alias {
  std::string_view name;
  std::string_view implies;  // makes the alias a flag that sets this value
};

struct Option {
  std::string_view name;
  Kind kind;
  Steps steps;
  std::string_view help;
  std::string_view fallback;  // as a user would type it; empty if there is no default
  bool changes_result = false;
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  std::vector<std::string_view> choices;
  std::vector<Alias> aliases;

  [[nodiscard]] bool is_list() const { return kind == Kind::kTexts || kind == Kind::kPaths; }
};

struct OptionGroup {
  std::string_view title;
  std::vector<Option> options;
};

// Every option, declared once. It feeds the flags, the recipe reader, --help and the manual.
const std::vector<OptionGroup>& option_table();

// The table's groups, a file each.
OptionGroup data_options();
OptionGroup training_options();
OptionGroup task_options();
OptionGroup method_options();
OptionGroup layout_options();
OptionGroup checkpoint_options();
OptionGroup gather_options();
OptionGroup generation_options();
OptionGroup plan_options();

struct TrainerArgument;

// Finds an option by its name or an alias, in any letter case and with dashes or underscores.
struct Spelling {
  const Option* option = nullptr;
  std::string_view implies;
  const TrainerArgument* of_trainer = nullptr;  // in place of an option
};
Spelling find_option(std::string_view spelling);
// Empty unless a slip of the hand could explain the difference.
std::string_view nearest_option(std::string_view spelling);

// "learning_rate" gives "--learning-rate".
std::string flag_name(std::string_view name);
std::string lower_case(std::string_view text);

}  // namespace riata
