#include "store/gather/rename.h"

#include <boost/algorithm/string.hpp>
#include <charconv>
#include <sstream>

#include "base/error.h"

namespace riata {
namespace {

struct Rule {
  std::string place, from, to;
  bool is_used = false;
};

// By "*", or by a number's letter.
using Captures = std::map<char, std::string_view>;

bool starts_with_number(std::string_view pattern) {
  return pattern.size() >= 3 && pattern[0] == '{' && pattern[2] == '}';
}

// A rule has one * at most, so this tries few ways.
bool match(std::string_view pattern, std::string_view name, Captures& captures) {
  while (!pattern.empty() && pattern[0] != '*') {
    const bool is_number = starts_with_number(pattern);
    const size_t length = is_number ? std::min(name.find_first_not_of("0123456789"), name.size())
                                    : (name.starts_with(pattern[0]) ? 1 : 0);
    if (length == 0 || length > 9) return false;
    if (is_number) captures[pattern[1]] = name.substr(0, length);
    pattern.remove_prefix(is_number ? 3 : 1);
    name.remove_prefix(length);
  }
  if (pattern.empty()) return name.empty();
  for (size_t length = 0; length <= name.size(); ++length) {
    captures['*'] = name.substr(0, length);
    if (match(pattern.substr(1), name.substr(length), captures)) return true;
  }
  return false;
}

std::string fill(const Rule& rule, const Captures& captures) {
  std::string name;
  for (std::string_view rest = rule.to; !rest.empty();) {
    const size_t length = rest[0] == '{' ? std::min(rest.find('}'), rest.size() - 1) + 1 : 1;
    const std::string_view word = rest.substr(0, length);
    rest.remove_prefix(length);
    if (word != "*" && word[0] != '{') {
      name += word;
      continue;
    }
    const auto found = captures.find(word[length > 1 ? 1 : 0]);
    int offset = 0;
    const bool has_offset = length > 4 && (word[2] == '+' || word[2] == '-') &&
                            std::from_chars(&word[3], &word.back(), offset).ptr == &word.back();
    if (found == captures.end() || !(word == "*" || starts_with_number(word) || has_offset))
      throw InputError("{}: {} isn't on the left of the arrow, or isn't like {{n}} or {{n-1}}",
                       rule.place, word);
    name += word == "*"
                ? std::string(found->second)
                : std::to_string(std::strtoll(std::string(found->second).c_str(), nullptr, 10) +
                                 (word[2] == '-' ? -int64_t{offset} : offset));
  }
  return name;
}

std::vector<Rule> parse(std::string text, const std::string& file) {
  boost::erase_first(text, "\xEF\xBB\xBF");
  boost::replace_all(text, "\r\n", "\n");
  boost::replace_all(text, "\r", "\n");
  std::istringstream lines(text);
  std::vector<Rule> rules;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string place = fmt::format("{}, line {}", file, ++number);
    line = boost::trim_copy(line.substr(0, line.find('#')));
    if (line.empty()) continue;
    const size_t arrow = line.find("->");
    if (arrow == line.npos || std::ranges::count(line.substr(0, arrow), '*') > 1)
      throw InputError("{}: write a rule as OLD -> NEW, with one * at most, and save it as UTF-8",
                       place);
    rules.push_back(
        {place, boost::trim_copy(line.substr(0, arrow)), boost::trim_copy(line.substr(arrow + 2))});
  }
  return rules;
}

}  // namespace

Catalog rename_tensors(const Catalog& catalog, const std::string& rules, const std::string& file) {
  std::vector<Rule> all = parse(rules, file);
  Catalog renamed;
  for (const CrcRecord& record : catalog.records()) renamed.add_record(record);
  for (StoredTensor tensor : catalog.tensors()) {
    Captures captures;
    const auto rule = std::ranges::find_if(all, [&](const Rule& each) {
      captures.clear();
      return match(each.from, tensor.name, captures);
    });
    if (rule != all.end()) {
      rule->is_used = true;
      tensor.name = fill(*rule, captures);
    }
    if (renamed.find(tensor.name) != nullptr)
      throw InputError("the rules in {} name two tensors {}; make them differ", file, tensor.name);
    if (!tensor.name.empty()) renamed.add(std::move(tensor));
  }
  if (const auto unused = std::ranges::find(all, false, &Rule::is_used); unused != all.end())
    throw InputError("{}: no tensor is left that {} matches; --list without --rename shows them",
                     unused->place, unused->from);
  return renamed;
}

}  // namespace riata
