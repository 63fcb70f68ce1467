// What Python's own syntax does with values.
#include <algorithm>
#include <cmath>
#include <map>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"
#include "text/utf8.h"

namespace riata::jinja {
namespace {

[[noreturn]] void refuse_operands(std::string_view symbol, const Datum& left, const Datum& right) {
  throw BadRecord("\"{}\" can't take {} and {}", symbol, describe(left), describe(right));
}

bool contains(const Datum& whole, const Datum& part) {
  if (whole.is_string() && part.is_string()) {
    return whole.as_string().find(part.as_string()) != std::string_view::npos;
  }
  if (whole.is_object()) return whole[key_for(part)].is_defined();
  if (!whole.is_list() && whole.is_defined()) refuse_operands("in", part, whole);
  return std::ranges::count(whole.items(), part) > 0;
}

Datum join_texts(std::string left, std::string_view right) {
  check_size(static_cast<double>(left.size() + right.size()));
  left += right;
  return Datum::string(std::move(left));
}

Datum calculate(std::string_view symbol, const Datum& left, const Datum& right) {
  const double a = left.as_float();
  const double b = right.as_float();
  if (b == 0 && (symbol == "/" || symbol == "//" || symbol == "%"))
    throw BadRecord("it divides by zero");
  double result = a / b;
  if (symbol == "+") result = a + b;
  if (symbol == "-") result = a - b;
  if (symbol == "*") result = a * b;
  if (symbol == "**") result = std::pow(a, b);
  if (symbol == "//") result = std::floor(a / b);
  if (symbol == "%") result = a - b * std::floor(a / b);
  if (!left.is_whole() || !right.is_whole() || symbol == "/" || (symbol == "**" && b < 0))
    return Datum::floating(result);
  // Up to here, a double holds every whole number.
  if (std::max({std::abs(a), std::abs(b), std::abs(result)}) >= 0x1p52)
    throw BadRecord("a number is too large to calculate with");
  return Datum::integer(std::llround(result));
}

Datum repeat(const Datum& value, int64_t times) {
  times = is_true(value) ? std::max<int64_t>(times, 0) : 0;
  check_size(static_cast<double>(times) *
             static_cast<double>(value.weight() * (value.is_list() ? sizeof(Datum) : 1)));
  std::string text;
  std::vector<Datum> items;
  for (int64_t i = 0; i < times; ++i) {
    text += value.as_string();
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return value.is_string() ? Datum::string(std::move(text))
                           : Datum::list(std::move(items), value.flavor());
}

// The offset of each character, and the size.
std::vector<size_t> character_offsets(std::string_view text) {
  std::vector<size_t> offsets{0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + utf8_length(text[offsets.back()]));
  }
  return offsets;
}

}  // namespace

void check_size(double bytes) {
  constexpr double kLargest = 256 << 20;
  if (bytes > kLargest) throw BadRecord("it makes more than 256 MiB of text");
}

bool is_true(const Datum& value) {
  return value.as_float() != 0 || !value.as_string().empty() || !value.items().empty() ||
         value.kind() == Datum::Kind::kOpaque || value.flavor() == Datum::Flavor::kIterator;
}

bool is_less(const Datum& left, const Datum& right) {
  if (left.is_string() && right.is_string()) return left.as_string() < right.as_string();
  if (left.is_list() && right.is_list()) {
    const auto [a, b] = std::ranges::mismatch(left.items(), right.items());
    return b != right.items().end() && (a == left.items().end() || is_less(*a, *b));
  }
  if (!left.is_number() || !right.is_number()) refuse_operands("<", left, right);
  return left.as_float() < right.as_float();
}

int64_t length(const Datum& value) {
  if (value.is_list() || value.is_object()) return std::ssize(value.items());
  if (value.is_defined() && !value.is_string())
    throw BadRecord("{} has no length", describe(value));
  const std::string_view text = value.as_string();
  return std::ssize(text) - std::ranges::count_if(text, is_utf8_continuation);
}

std::vector<Datum> pairs(const Datum& object) {
  if (object.is_defined() && !object.is_object())
    throw BadRecord("{} has no items", describe(object));
  std::vector<Datum> found = elements(object);
  for (size_t i = 0; i < found.size(); ++i)
    found[i] = Datum::list({found[i], object.items()[i]}, Datum::Flavor::kTuple);
  return found;
}

Datum dictionary(std::span<const Datum> keys_and_values) {
  std::map<std::string, size_t> places;
  std::vector<std::string> keys;
  std::vector<Datum> items;
  for (size_t i = 0; i + 1 < keys_and_values.size(); i += 2) {
    const auto [place, is_new] = places.emplace(key_for(keys_and_values[i]), keys.size());
    if (is_new) keys.push_back(place->first);
    (is_new ? items.emplace_back() : items[place->second]) = keys_and_values[i + 1];
  }
  return Datum::object(std::move(keys), std::move(items));
}

std::vector<Datum> elements(const Datum& value) {
  if (value.is_list() || !value.is_defined()) return {value.items().begin(), value.items().end()};
  if (!value.is_string() && !value.is_object()) {
    throw BadRecord("it can't go through {}", describe(value));
  }
  std::vector<Datum> found;
  for (const std::string& key : value.keys()) found.push_back(value_of_key(key));
  const std::string_view text = value.as_string();
  check_size(static_cast<double>(text.size() * sizeof(std::string)));
  for (size_t at = 0; at < text.size(); at += utf8_length(text[at])) {
    found.push_back(Datum::string(std::string(text.substr(at, utf8_length(text[at])))));
  }
  return found;
}

Datum member(const Datum& object, const Datum& key) {
  if (!object.is_defined())
    throw BadRecord("it looks up {:.40} in an undefined value", to_text(key));
  if (key.is_string()) return object[key.as_string()];
  if (object.is_object()) return object[key_for(key)];
  if (!key.is_whole()) return {};
  const int64_t index = key.as_integer();
  if (object.is_string()) {
    if (std::cmp_greater(index, object.as_string().size())) return {};
    const Datum one =
        slice(object, key, index == -1 ? Datum::null() : Datum::integer(index + 1), Datum::null());
    return is_true(one) ? one : Datum();
  }
  const int64_t size = std::ssize(object.items());
  if (index < -size || index >= size) return {};
  return object.items()[index < 0 ? index + size : index];
}

Datum slice(const Datum& object, const Datum& start, const Datum& stop, const Datum& step) {
  const int64_t stride =
      step.is_null() ? 1 : std::clamp<int64_t>(step.as_integer(), -(1 << 30), 1 << 30);
  if ((!object.is_string() && !object.is_list()) || stride == 0) {
    throw BadRecord("it can't slice {} in steps of {}", describe(object), stride);
  }
  if (start.is_null() && stop.is_null() && stride == 1) return object;
  const std::vector<size_t> offsets = character_offsets(object.as_string());
  const int64_t size = object.is_list() ? std::ssize(object.items()) : std::ssize(offsets) - 1;
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Datum& given, int64_t otherwise) {
    if (given.is_null()) return otherwise;
    if (!given.is_whole()) throw BadRecord("a slice can't end at {}", describe(given));
    return std::clamp(given.as_integer() + (given.as_integer() < 0 ? size : 0), low, size + low);
  };
  const int64_t end = bound(stop, stride > 0 ? size : -1);
  std::vector<Datum> items;
  std::string text;
  for (int64_t i = bound(start, stride > 0 ? 0 : size - 1); (end - i) * stride > 0; i += stride) {
    if (object.is_list()) {
      items.push_back(object.items()[i]);
    } else {
      text += object.as_string().substr(offsets[i], offsets[i + 1] - offsets[i]);
    }
  }
  return object.is_list() ? Datum::list(std::move(items), object.flavor())
                          : Datum::string(std::move(text));
}

Datum apply_operator(std::string_view symbol, const Datum& left, const Datum& right) {
  if (symbol == "==") return Datum::boolean(left == right);
  if (symbol == "!=") return Datum::boolean(left != right);
  if (symbol == "<") return Datum::boolean(is_less(left, right));
  if (symbol == ">") return Datum::boolean(is_less(right, left));
  if (symbol == "<=") return Datum::boolean(!is_less(right, left));
  if (symbol == ">=") return Datum::boolean(!is_less(left, right));
  if (symbol == "in") return Datum::boolean(contains(right, left));
  if (symbol == "~") return join_texts(to_text(left), to_text(right));
  if (symbol == "+" && left.is_string() && right.is_string()) {
    constexpr Datum::Flavor kMarkup = Datum::Flavor::kMarkup;
    if (left.flavor() != kMarkup && right.flavor() != kMarkup)
      return join_texts(to_text(left), right.as_string());
    const Datum sum = join_texts(to_text(apply_filter("escape", left, {})),
                                 apply_filter("escape", right, {}).as_string());
    return Datum::string(to_text(sum), kMarkup);
  }
  if (symbol == "+" && left.is_list() && right.is_list()) {
    check_size(static_cast<double>((left.items().size() + right.items().size()) * sizeof(Datum)));
    std::vector<Datum> items = elements(left);
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Datum::list(std::move(items), left.flavor());
  }
  if (symbol == "%" && left.is_string())
    return Datum::string(format_with_percent(left.as_string(), right));
  if (symbol == "*" && left.is_number() != right.is_number()) {
    const auto& [times, value] = left.is_number() ? std::pair(left, right) : std::pair(right, left);
    if (times.is_whole() && (value.is_string() || value.is_list()))
      return repeat(value, times.as_integer());
  }
  if (!left.is_number() || !right.is_number()) refuse_operands(symbol, left, right);
  return calculate(symbol, left, right);
}

bool apply_test(std::string_view name, const Datum& subject, const Arguments& arguments) {
  using enum Datum::Kind;
  static const std::map<std::string_view, Datum::Kind> kKinds{
      {"undefined", kUndefined}, {"none", kNull},     {"boolean", kBool},  {"integer", kInteger},
      {"float", kFloat},         {"string", kString}, {"mapping", kObject}};
  static const std::map<std::string_view, std::string_view> kComparisons{
      {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
      {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
      {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"}};
  arguments.allow(name, {"other"});
  const Datum other = arguments.get(0);
  const Datum::Kind kind = subject.kind();
  if (kKinds.contains(name)) return kind == kKinds.at(name);
  if (kComparisons.contains(name))
    return is_true(apply_operator(kComparisons.at(name), subject, other));
  if (name == "defined") return subject.is_defined();
  if (name == "number") return subject.is_number();
  if (name == "callable") return kind == kOpaque || kind == kUndefined;
  if (name == "true" || name == "false")
    return kind == kBool && is_true(subject) == (name == "true");
  if (name == "sameas")
    return kind == other.kind() && subject.identity() == other.identity() && subject == other;
  if (name == "iterable" || name == "sequence") {
    return kind != kNull && kind != kOpaque && !subject.is_number() &&
           (name == "iterable" || subject.flavor() != Datum::Flavor::kIterator);
  }
  if (name == "odd" || name == "even" || name == "divisibleby") {
    return apply_operator("%", subject, name == "divisibleby" ? other : Datum::integer(2)) ==
           Datum::integer(name == "odd" ? 1 : 0);
  }
  if (name == "lower" || name == "upper") {
    return is_true(apply_method(fmt::format("is{}", name), Datum::string(to_text(subject)), {}));
  }
  throw TemplateFault("the test \"{:.40}\" is not supported", name);
}

}  // namespace riata::jinja
