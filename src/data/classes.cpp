#include "data/classes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/log.h"
#include "options/table.h"
#include "text/tokenization/unicode.h"

namespace riata {
namespace {

constexpr std::array<std::string_view, 3> kProblemNames{"single_label_classification",
                                                        "multi_label_classification", "regression"};
// An HDF5 attribute holds 64 KiB.
constexpr size_t kMostClasses = 4000;
constexpr size_t kMostBytesOfNames = 48'000;

std::optional<double> as_number(std::string_view word) {
  double number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  const bool is_number = error == std::errc() && end == word.end() && std::isfinite(number);
  return is_number ? std::optional(number) : std::nullopt;
}

Datum stored_name(const Datum& value, std::string_view field) {
  const std::string word(trim(to_text(value)));
  if (!(value.is_string() || value.is_number()) || word.empty()) {
    throw BadRecord("\"{}\" is {}, but must be a class's name, a number, or a list of those", field,
                    value.is_string() ? "empty" : describe(value));
  }
  if (const std::string lower = lower_case(word); lower == "true" || lower == "false")
    return Datum::string(lower);
  // A code such as 007 keeps its zeros.
  const bool is_code = word.size() > 1 && word[0] == '0' && word[1] != '.';
  const std::optional<double> number = is_code ? std::nullopt : as_number(word);
  return Datum::string(number && std::abs(*number) < 0x1p53 ? fmt::format("{}", *number) : word);
}

std::set<std::string> united(const std::set<std::string>& own, const World& world) {
  std::vector<Datum> items;
  items.reserve(own.size());
  for (const std::string& name : own) items.push_back(Datum::string(name));
  std::set<std::string> all;
  for (const std::string& packed : world.all_gather(to_json(Datum::list(items)))) {
    const Datum names = from_json(packed);
    for (const Datum& name : names.items()) all.emplace(name.as_string());
  }
  return all;
}

std::vector<std::string> numbered(int64_t count) {
  std::vector<std::string> names;
  names.reserve(count);
  for (int64_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
  return names;
}

void warn_of_odd_names(const std::vector<std::string>& names,
                       const std::set<std::string>& trained) {
  std::set<std::string> spellings;
  std::vector<std::string> unseen;
  for (const std::string& name : names) {
    std::string plain;
    tokenization::append_normal_form(name, {.compatible = true}, plain);
    if (!spellings.insert(lower_case(plain.substr(0, plain.find_last_not_of(".,; ") + 1))).second)
      log::loss("the class {} looks like another, spelt differently, and is kept apart", name);
    if (!trained.empty() && !trained.contains(name)) unseen.push_back(name);
  }
  if (!unseen.empty())
    log::loss("only held-out examples have the labels {}, so they aren't learnt", abridge(unseen));
}

}  // namespace

std::string_view problem_name(Problem problem) {
  return kProblemNames.at(static_cast<size_t>(problem));
}

std::optional<Problem> find_problem(std::string_view name) {
  const auto* found = std::ranges::find(kProblemNames, name);
  if (found == kProblemNames.end()) return std::nullopt;
  return static_cast<Problem>(found - kProblemNames.begin());
}

std::optional<std::vector<size_t>> Classes::places_in(const Classes& model) const {
  if (problem != model.problem) return std::nullopt;
  const bool is_by_place = problem == Problem::kRegression || is_multi_hot;
  if (is_by_place && names.size() != model.names.size()) return std::nullopt;
  const bool has_numbers = std::ranges::any_of(
      model.names, [](const auto& name) { return as_number(name).has_value(); });
  for (const std::vector<std::string>& known : {model.names, numbered(std::ssize(model.names))}) {
    std::vector<size_t> places;
    for (const std::string& name : names) {
      const auto place = static_cast<size_t>(std::ranges::find(known, name) - known.begin());
      if (is_by_place || place < known.size())
        places.push_back(is_by_place ? places.size() : place);
    }
    if (places.size() == names.size()) return places;
    // Where the model's own names are numbers, another number isn't a place.
    if (has_numbers) break;
  }
  return std::nullopt;
}

std::vector<double> Classes::targets_of(const std::string& label) const {
  const Datum value = from_json(label);
  std::vector<double> targets(names.size());
  for (size_t i = 0; const Datum& item : value.is_list() ? value.items() : std::span(&value, 1)) {
    if (problem == Problem::kRegression || is_multi_hot) {
      targets.at(i++) = as_number(item.as_string()).value();
    } else {
      targets.at(std::ranges::find(names, item.as_string()) - names.begin()) = 1;
    }
  }
  return targets;
}

std::string stored_label(const Datum& field, std::string_view name) {
  std::string cell(trim(field.as_string()));
  // pandas writes a list as Python prints it.
  if (cell.starts_with("['") && cell.find('"') == std::string::npos)
    std::ranges::replace(cell, '\'', '"');
  const Datum value = cell.starts_with('[') && cell.ends_with(']') ? from_json(cell) : field;
  if (!value.is_list()) return to_json(stored_name(value, name));
  std::vector<Datum> names;
  for (const Datum& item : value.items()) names.push_back(stored_name(item, name));
  return to_json(Datum::list(names));
}

std::optional<bool> as_yes_or_no(const Datum& field) {
  const std::string word = lower_case(trim(to_text(field)));
  if (word == "true" || word == "1" || word == "1.0") return true;
  if (word == "false" || word == "0" || word == "0.0") return false;
  return std::nullopt;
}

void ClassFinder::add(const std::string& label, bool is_held_out) {
  const Datum value = from_json(label);
  if (value.is_list()) list_sizes_.insert(std::ssize(value.items()));
  has_single_ = has_single_ || !value.is_list();
  for (const Datum& item : value.is_list() ? value.items() : std::span(&value, 1)) {
    const std::optional<double> number = as_number(item.as_string());
    has_word_ = has_word_ || !number;
    has_fraction_ = has_fraction_ || (number && *number != std::floor(*number));
    if (names_.size() > kMostClasses) continue;
    names_.emplace(item.as_string());
    if (!is_held_out) trained_.emplace(item.as_string());
  }
}

Classes ClassFinder::finish(std::optional<Problem> asked, const World& world) const {
  const std::set<std::string> names = united(names_, world);
  const std::set<std::string> trained = united(trained_, world);
  const bool has_single = world.any(has_single_);
  const bool has_word = world.any(has_word_);
  const bool has_fraction = world.any(has_fraction_);
  const int64_t longest = world.max(list_sizes_.empty() ? -1 : *list_sizes_.rbegin());
  const int64_t shortest = world.min(list_sizes_.empty() ? INT32_MAX : *list_sizes_.begin());
  const bool are_rows = !has_single && longest > 0 && shortest == longest;

  const Problem guessed = longest >= 0 ? Problem::kMultiple : Problem::kSingle;
  Classes classes{asked.value_or(has_fraction && !has_word ? Problem::kRegression : guessed)};
  if (classes.problem == Problem::kRegression) {
    if (has_word || (longest >= 0 && !are_rows)) {
      throw InputError(
          "a regression needs a number as each label, or as many in each list; fix the labels, or "
          "give another --problem-type");
    }
    classes.names = numbered(std::max<int64_t>(longest, 1));
    return classes;
  }
  if (classes.problem == Problem::kSingle && longest >= 0)
    throw InputError("some labels are lists; give --problem-type {}", kProblemNames[1]);
  classes.is_multi_hot =
      are_rows && longest > 1 &&
      std::ranges::all_of(names, [](const auto& name) { return name == "0" || name == "1"; });
  classes.names =
      classes.is_multi_hot ? numbered(longest) : std::vector(names.begin(), names.end());
  size_t bytes = 0;
  for (const std::string& name : classes.names) bytes += to_json(Datum::string(name)).size();
  if (classes.names.size() > kMostClasses || bytes > kMostBytesOfNames) {
    throw InputError(
        "the labels make over {} classes, or {} of names; check --label-field, or for numbers give "
        "--problem-type regression",
        log::count(kMostClasses), log::bytes(kMostBytesOfNames));
  }
  if (classes.names.size() < 2 && !trained.empty())
    throw InputError("the labels make fewer than two classes; check the files and --label-field");
  if (!has_word)
    std::ranges::sort(classes.names, {}, [](const auto& name) { return as_number(name); });
  if (!classes.is_multi_hot) warn_of_odd_names(classes.names, trained);
  return classes;
}

}  // namespace riata
