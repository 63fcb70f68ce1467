#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "options/sources.h"

namespace riata {
namespace {

bool parse_flag(const std::string& word, const std::string& origin) {
  const std::string lower = lower_case(word);
  if (lower == "true" || lower == "yes" || lower == "1") return true;
  if (lower == "false" || lower == "no" || lower == "0") return false;
  throw InputError("{} takes true or false, not '{}'", origin, word);
}

// Units as Hugging Face's max_shard_size has them: GB is 10^9 and GiB is 2^30. G alone is GiB.
double size_unit(std::string_view unit) {
  if (unit.starts_with(' ')) unit.remove_prefix(1);
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "ib")) return NAN;
  return std::pow(unit == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
}

double parse_number(const Option& option, const std::string& word, const std::string& origin) {
  double number = NAN;
  const char* end = word.data() + word.size();
  const std::string rest(std::from_chars(word.data(), end, number).ptr, end);
  if (option.kind == Kind::kSize) {
    number = std::round(number * size_unit(lower_case(rest)));
    if (!std::isfinite(number)) {
      throw InputError("{} takes a size such as 5GB or 512MiB, not '{}'", origin, word);
    }
  } else if (!rest.empty() || !std::isfinite(number)) {
    throw InputError("{} takes a number, not '{}'", origin, word);
  }
  const bool whole = option.kind != Kind::kReal;
  if (whole && number != std::floor(number)) {
    throw InputError("{} takes a whole number, not '{}'", origin, word);
  }
  // Past 2^53 a double no longer holds every whole number.
  const double max = whole ? std::min(option.max, 0x1p53) : option.max;
  const double min = whole ? std::max(option.min, -0x1p53) : option.min;
  if (number < min) throw InputError("{} must be at least {}, not {}", origin, min, word);
  if (number > max) throw InputError("{} must be at most {}, not {}", origin, max, word);
  return number;
}

std::string parse_text(const Option& option, const std::string& word, const std::string& origin) {
  if (word.empty() && option.kind != Kind::kText) throw InputError("{} is empty", origin);
  if (option.choices.empty()) return word;
  std::string lower = lower_case(word);
  if (std::ranges::find(option.choices, lower) == option.choices.end()) {
    throw InputError("{} takes one of {}, not '{}'", origin, fmt::join(option.choices, ", "), word);
  }
  return lower;
}

std::string parse_amount(const Option& option, const std::string& word, const std::string& origin) {
  std::string lower = lower_case(word);
  if (lower == "true") lower = "all";
  if (lower == "false") lower = "none";
  if (std::ranges::find(option.choices, lower) != option.choices.end()) return lower;
  if (word.find_first_of("-0123456789") != 0) {
    throw InputError("{} takes a number or one of {}, not '{}'", origin,
                     fmt::join(option.choices, ", "), word);
  }
  return std::to_string(static_cast<int64_t>(parse_number(option, word, origin)));
}

}  // namespace

OptionValue parse_value(const Option& option, const std::vector<std::string>& words,
                        const std::string& origin) {
  if (option.is_list()) {
    std::vector<std::string> items;
    items.reserve(words.size());
    for (const std::string& word : words) items.push_back(parse_text(option, word, origin));
    return items;
  }
  if (option.kind == Kind::kFlag && words.empty()) return true;
  if (option.kind == Kind::kAmount && words.empty()) return "all";
  if (words.size() != 1) throw InputError("{} takes one value, not {}", origin, words.size());
  switch (option.kind) {
    case Kind::kFlag:
      return parse_flag(words[0], origin);
    case Kind::kInteger:
    case Kind::kSize:
      return static_cast<int64_t>(parse_number(option, words[0], origin));
    case Kind::kReal:
      return parse_number(option, words[0], origin);
    case Kind::kAmount:
      return parse_amount(option, words[0], origin);
    default:
      return parse_text(option, words[0], origin);
  }
}

}  // namespace riata
