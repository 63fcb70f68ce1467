// What Python's own syntax does with values.
#include <algorithm>
#include <cmath>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"
#include "text/utf8.h"

namespace riata::jinja {
namespace {

bool is_whole(const Datum& value) {
  return value.is_integer() || value.kind() == Datum::Kind::kBool;
}
bool is_number(const Datum& value) {
  return is_whole(value) || value.kind() == Datum::Kind::kFloat;
}

[[noreturn]] void refuse_operands(std::string_view symbol, const Datum& left, const Datum& right) {
  throw BadRecord("\"{}\" can't take {} and {}", symbol, describe(left), describe(right));
}

bool is_python_space(char32_t c) {
  return (c >= 0x09 && c <= 0x0D) || (c >= 0x1C && c <= 0x20) || c == 0x85 || c == 0xA0 ||
         c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F ||
         c == 0x205F || c == 0x3000;
}

bool contains(const Datum& whole, const Datum& part) {
  if (whole.is_string() && part.is_string()) {
    return whole.as_string().find(part.as_string()) != std::string_view::npos;
  }
  if (whole.is_object()) return part.is_string() && whole[part.as_string()].is_defined();
  if (!whole.is_list() && whole.is_defined()) refuse_operands("in", part, whole);
  return std::ranges::count(whole.items(), part) > 0;
}

bool is_less(const Datum& left, const Datum& right) {
  if (left.is_string() && right.is_string()) return left.as_string() < right.as_string();
  if (!is_number(left) || !is_number(right)) refuse_operands("<", left, right);
  return left.as_float() < right.as_float();
}

Datum join_texts(std::string left, std::string_view right) {
  check_size(static_cast<double>(left.size() + right.size()));
  left += right;
  return Datum::string(std::move(left));
}

Datum calculate(std::string_view symbol, int64_t a, int64_t b) {
  constexpr int64_t kLargest = int64_t{1} << 31;
  if (std::max(a, b) > kLargest || std::min(a, b) < -kLargest) {
    throw BadRecord("a number is too large to calculate with");
  }
  if (symbol == "+") return Datum::integer(a + b);
  if (symbol == "-") return Datum::integer(a - b);
  if (symbol == "*") return Datum::integer(a * b);
  if (b == 0) throw BadRecord("it divides by zero");
  const int64_t remainder = (a % b + b) % b;
  return Datum::integer(symbol == "%" ? remainder : (a - remainder) / b);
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

std::string_view strip(std::string_view text, Ends ends, const Datum& only) {
  const auto is_stripped = [&](size_t at) {
    if (!only.is_string()) return is_python_space(next_code_point(text, at));
    return only.as_string().find(text.substr(at, utf8_length(text[at]))) != std::string_view::npos;
  };
  while (ends != Ends::kRight && !text.empty() && is_stripped(0)) {
    text.remove_prefix(utf8_length(text.front()));
  }
  while (ends != Ends::kLeft && !text.empty()) {
    size_t last = text.size();
    previous_code_point(text, last);
    if (!is_stripped(last)) break;
    text = text.substr(0, last);
  }
  return text;
}

bool is_true(const Datum& value) {
  return value.as_float() != 0 || !value.as_string().empty() || !value.items().empty();
}

std::vector<Datum> elements(const Datum& value) {
  if (value.is_list() || !value.is_defined()) return {value.items().begin(), value.items().end()};
  if (!value.is_string() && !value.is_object()) {
    throw BadRecord("it can't go through {}", describe(value));
  }
  std::vector<Datum> found;
  for (const std::string& key : value.keys()) found.push_back(Datum::string(key));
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
  if (!is_whole(key) || object.is_object()) return {};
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
  const int64_t stride = step.is_null() ? 1 : step.as_integer();
  if ((!object.is_string() && !object.is_list()) || (stride != 1 && stride != -1)) {
    throw BadRecord("it can't slice {} in steps of {}", describe(object), stride);
  }
  const std::vector<size_t> offsets = character_offsets(object.as_string());
  const int64_t size = object.is_list() ? std::ssize(object.items()) : std::ssize(offsets) - 1;
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Datum& given, int64_t otherwise) {
    if (given.is_null()) return otherwise;
    if (!is_whole(given)) throw BadRecord("a slice can't end at {}", describe(given));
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
  return object.is_list() ? Datum::list(std::move(items)) : Datum::string(std::move(text));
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
    return join_texts(to_text(left), right.as_string());
  }
  if (symbol == "+" && left.is_list() && right.is_list()) {
    check_size(static_cast<double>((left.items().size() + right.items().size()) * sizeof(Datum)));
    std::vector<Datum> items = elements(left);
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Datum::list(std::move(items));
  }
  if (!is_whole(left) || !is_whole(right)) refuse_operands(symbol, left, right);
  return calculate(symbol, left.as_integer(), right.as_integer());
}

bool apply_test(std::string_view name, const Datum& subject, const Arguments& arguments) {
  arguments.allow(name, {"other"});
  const bool is_bool = subject.kind() == Datum::Kind::kBool;
  if (name == "defined") return subject.is_defined();
  if (name == "undefined") return !subject.is_defined();
  if (name == "none") return subject.is_null();
  if (name == "string") return subject.is_string();
  if (name == "mapping") return subject.is_object();
  if (name == "number") return is_number(subject);
  if (name == "boolean") return is_bool;
  if (name == "true" || name == "false") return is_bool && is_true(subject) == (name == "true");
  if (name == "iterable" || name == "sequence") return !subject.is_null() && !is_number(subject);
  if (name == "equalto" || name == "eq" || name == "==") return subject == arguments.get(0);
  if (name == "ne" || name == "!=") return subject != arguments.get(0);
  if (name == "in") return contains(arguments.get(0), subject);
  throw TemplateFault("the test \"{:.40}\" is not supported", name);
}

}  // namespace riata::jinja
