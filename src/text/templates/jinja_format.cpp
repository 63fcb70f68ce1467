// Python's two ways to put values into a text.
#include <fmt/printf.h>

#include <cmath>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"

namespace riata::jinja {
namespace {

// Calls `print` with the value in its own type. No width or precision may be absurd.
template <typename Print>
std::string formatted(std::string_view spec, const Datum& value, const Print& print) try {
  constexpr size_t kLongestSpec = 7;
  if (spec.size() > kLongestSpec) throw fmt::format_error("it is too long");
  const char type = spec.empty() ? ' ' : spec.back();
  const bool takes_float = std::string_view("eEfFgG").find(type) != kNone;
  if (value.is_number() && takes_float) return print(value.as_float());
  if (value.is_integer() && type != 's') return print(value.as_integer());
  return print(to_text(value));
} catch (const fmt::format_error& error) {
  throw BadRecord("the format \"{:.40}\" can't take {}: {}", spec, describe(value), error.what());
}

Datum quoted(const Datum& value) {
  const std::string in_list = to_text(Datum::list({value}));
  return Datum::string(in_list.substr(1, in_list.size() - 2));
}

}  // namespace

std::string format_with_percent(std::string_view format, const Datum& values) {
  const auto listed =
      values.flavor() == Datum::Flavor::kTuple ? values.items() : std::span(&values, 1);
  std::string out;
  size_t next = 0;
  for (size_t at = format.find('%'); at != kNone; at = format.find('%')) {
    out += format.substr(0, at);
    format.remove_prefix(at + 1);
    const size_t name_end = format.starts_with('(') ? format.find(')') + 1 : 0;
    const size_t type = format.find_first_not_of("-+ #.0123456789", name_end);
    if (type == kNone) throw BadRecord("a format ends in the middle of a %");
    std::string spec(format.substr(name_end, type + 1 - name_end));
    if (spec == "%") {
      out += '%';
    } else {
      if (name_end == 0 && next == listed.size()) throw BadRecord("a format has too few values");
      Datum value = name_end > 0 ? values[format.substr(1, name_end - 2)] : listed[next++];
      if (spec.ends_with('r')) value = quoted(value);
      if (spec.ends_with('r')) spec.back() = 's';
      if (spec.ends_with('d') && value.is_number()) value = apply_filter("int", value, {});
      out += formatted(spec, value, [&](const auto& one) { return fmt::sprintf("%" + spec, one); });
    }
    check_size(static_cast<double>(out.size()));
    format.remove_prefix(type + 1);
  }
  return out.append(format);
}

std::string format_with_braces(std::string_view format, const Arguments& arguments) {
  std::string out;
  size_t next = 0;
  for (size_t at = format.find_first_of("{}"); at != kNone; at = format.find_first_of("{}")) {
    out += format.substr(0, at);
    format.remove_prefix(at);
    if (format.starts_with("{{") || format.starts_with("}}")) {
      out += format.front();
      format.remove_prefix(2);
      continue;
    }
    const size_t end = format.find('}');
    if (end == 0 || end == kNone) throw BadRecord("a format has a brace without its partner");
    const std::string_view field = format.substr(1, end - 1);
    const std::string_view name = field.substr(0, field.find_first_of("!:"));
    const bool is_place = name.size() == 1 && name[0] >= '0' && name[0] <= '9';
    Datum value = arguments.get(name.empty() ? next++
                                : is_place   ? static_cast<size_t>(name[0] - '0')
                                             : kNone,
                                name);
    if (!value.is_defined() && !name.empty())
      throw BadRecord("a format has no value for {{{:.40}}}", name);
    if (field.substr(name.size()).starts_with("!r")) value = quoted(value);
    const std::string spec(field.find(':') == kNone ? "" : field.substr(field.find(':') + 1));
    out += formatted(spec, value, [&](const auto& one) {
      return fmt::format(fmt::runtime("{:" + spec + "}"), one);
    });
    check_size(static_cast<double>(out.size()));
    format.remove_prefix(end + 1);
  }
  return out.append(format);
}

}  // namespace riata::jinja
