// The filters, methods and functions that a template can call.
#include "text/templates/jinja_builtins.h"

#include <algorithm>
#include <map>

#include "text/templates/jinja_syntax.h"
#include "text/utf8.h"

namespace riata::jinja {
namespace {

constexpr size_t kNone = std::string_view::npos;

Datum text_value(std::string_view text) { return Datum::string(std::string(text)); }

Datum pairs(const Datum& object) {
  if (object.is_defined() && !object.is_object())
    throw BadRecord("{} has no items", describe(object));
  std::vector<Datum> found;
  for (size_t i = 0; i < object.keys().size(); ++i) {
    found.push_back(Datum::list({Datum::string(object.keys()[i]), object.items()[i]}));
  }
  return Datum::list(std::move(found));
}

Datum length(const Datum& value) {
  if (value.is_list() || value.is_object()) return Datum::integer(std::ssize(value.items()));
  if (value.is_defined() && !value.is_string())
    throw BadRecord("{} has no length", describe(value));
  const std::string_view text = value.as_string();
  return Datum::integer(std::ssize(text) - std::ranges::count_if(text, is_utf8_continuation));
}

Datum join(const std::vector<Datum>& items, std::string_view separator) {
  check_size(static_cast<double>(items.size()) * static_cast<double>(separator.size()));
  std::string text;
  for (const Datum& item : items) {
    if (&item != items.data()) text += separator;
    text += to_text(item);
  }
  return Datum::string(std::move(text));
}

std::vector<Datum> split(std::string_view text, const Datum& separator) {
  const std::string_view mark = separator.as_string();
  if (mark.empty()) throw TemplateFault("splitting or replacing needs a text to look for");
  std::vector<Datum> parts;
  for (size_t at = text.find(mark); at != kNone; at = text.find(mark)) {
    check_size(static_cast<double>(parts.size() * sizeof(std::string)));
    parts.push_back(text_value(text.substr(0, at)));
    text.remove_prefix(at + mark.size());
  }
  parts.push_back(text_value(text));
  return parts;
}

Datum replace(std::string_view text, const Arguments& arguments) {
  arguments.allow("replace", {"old", "new"});
  return join(split(text, arguments.get(0, "old")), to_text(arguments.get(1, "new")));
}

// select and reject, and with an attribute selectattr and rejectattr.
Datum select(std::string_view name, const Datum& subject, const Arguments& arguments) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  const Datum test_name = arguments.get(test);
  const Arguments test_arguments{.positional = {arguments.get(test + 1)}};
  std::vector<Datum> kept;
  for (const Datum& item : is_true(subject) ? elements(subject) : std::vector<Datum>()) {
    const Datum tested = test == 1 ? member(item, arguments.get(0)) : item;
    const bool passes = test_name.is_defined()
                            ? apply_test(test_name.as_string(), tested, test_arguments)
                            : is_true(tested);
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return Datum::list(std::move(kept));
}

Datum tojson(const Datum& subject, const Arguments& arguments) {
  // transformers has its own tojson, whose first argument isn't the indent.
  arguments.allow("tojson", {"ensure_ascii", "indent"});
  if (is_true(arguments.get(0, "ensure_ascii")))
    throw TemplateFault("ensure_ascii is not supported");
  const Datum indent = arguments.get(1, "indent");
  if (!indent.is_integer()) return Datum::string(to_json(subject));
  if (indent.as_integer() < 0 || indent.as_integer() > 16)
    throw TemplateFault("an indent is over 16");
  return Datum::string(to_json(subject, static_cast<int>(indent.as_integer())));
}

// Always 26 July 2024, the date that Llama 3.1 prints, so that a dataset doesn't depend on the day.
Datum strftime_now(std::string_view format) {
  static const std::map<char, std::string_view> kFields{
      {'d', "26"},  {'m', "07"},     {'b', "Jul"}, {'B', "July"}, {'Y', "2024"}, {'y', "24"},
      {'a', "Fri"}, {'A', "Friday"}, {'H', "00"},  {'M', "00"},   {'S', "00"},   {'%', "%"}};
  std::string text;
  for (size_t i = 0; i < format.size(); ++i) {
    if (format[i] != '%') {
      text += format[i];
      continue;
    }
    const auto found = ++i < format.size() ? kFields.find(format[i]) : kFields.end();
    if (found == kFields.end())
      throw TemplateFault("the date format {:.40} is not supported", format);
    text += found->second;
  }
  return Datum::string(std::move(text));
}

Datum range(const Arguments& arguments) {
  constexpr int64_t kLongest = 100'000;  // as in Jinja's sandbox
  arguments.allow("range", {"start", "stop"});
  const bool has_start = arguments.get(1).is_defined();
  const int64_t stop = arguments.get(has_start ? 1 : 0).as_integer();
  std::vector<Datum> numbers;
  for (int64_t i = has_start ? arguments.get(0).as_integer() : 0; i < stop; ++i) {
    if (numbers.size() == kLongest) throw BadRecord("a range is longer than {}", kLongest);
    numbers.push_back(Datum::integer(i));
  }
  return Datum::list(std::move(numbers));
}

}  // namespace

Datum Arguments::get(size_t position, std::string_view name) const {
  if (position < positional.size()) return positional[position];
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? named[found - names.begin()] : Datum();
}

void Arguments::allow(std::string_view call,
                      std::initializer_list<std::string_view> supported) const {
  if (positional.size() > supported.size()) {
    throw TemplateFault("\"{:.40}\" with {} arguments is not supported", call, positional.size());
  }
  for (const std::string& name : names) {
    if (std::ranges::count(supported, name) > 0) continue;
    throw TemplateFault(R"(the argument "{:.40}" of "{:.40}" is not supported)", name, call);
  }
}

Datum apply_filter(std::string_view name, const Datum& subject, const Arguments& arguments) {
  if (name == "tojson") return tojson(subject, arguments);
  if (name == "replace") return replace(to_text(subject), arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return select(name, subject, arguments);
  }
  if (name == "trim") {
    arguments.allow(name, {"chars"});
    return text_value(strip(to_text(subject), Ends::kBoth, arguments.get(0, "chars")));
  }
  if (name == "join") {
    arguments.allow(name, {"d"});
    return join(elements(subject), to_text(arguments.get(0, "d")));
  }
  if (name == "default") {
    arguments.allow(name, {"default_value", "boolean"});
    const bool stays =
        is_true(arguments.get(1, "boolean")) ? is_true(subject) : subject.is_defined();
    return stays ? subject : arguments.get(0, "default_value");
  }
  arguments.allow(name, {});
  if (name == "length" || name == "count") return length(subject);
  if (name == "string" || name == "safe") return Datum::string(to_text(subject));
  if (name == "list") return Datum::list(elements(subject));
  if (name == "items") return pairs(subject);
  if (name == "first" || name == "last") {
    return member(Datum::list(elements(subject)), Datum::integer(name == "first" ? 0 : -1));
  }
  throw TemplateFault("the filter \"{:.40}\" is not supported", name);
}

Datum apply_method(std::string_view name, const Datum& subject, const Arguments& arguments) {
  const auto require = [&](bool is_right, std::initializer_list<std::string_view> supported) {
    if (!is_right) throw BadRecord("{} has no method \"{}\"", describe(subject), name);
    arguments.allow(name, supported);
  };
  const std::string_view text = subject.as_string();
  if (name == "items" || name == "keys") {
    require(subject.is_object(), {});
    return name == "items" ? pairs(subject) : Datum::list(elements(subject));
  }
  if (name == "get") {
    require(subject.is_object(), {"key", "default"});
    if (const Datum found = member(subject, arguments.get(0)); found.is_defined()) return found;
    return arguments.positional.size() > 1 ? arguments.get(1) : Datum::null();
  }
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    require(subject.is_string(), {"chars"});
    const Ends ends = name == "strip" ? Ends::kBoth : name == "lstrip" ? Ends::kLeft : Ends::kRight;
    return text_value(strip(text, ends, arguments.get(0)));
  }
  if ((name == "startswith" || name == "endswith") && arguments.get(0).is_string()) {
    require(subject.is_string(), {"affix"});
    const std::string_view affix = arguments.positional[0].as_string();
    return Datum::boolean(name == "startswith" ? text.starts_with(affix) : text.ends_with(affix));
  }
  if (name == "split") {
    require(subject.is_string(), {"sep"});
    return Datum::list(split(text, arguments.get(0, "sep")));
  }
  if (name == "replace") {
    require(subject.is_string(), {"old", "new"});
    return replace(text, arguments);
  }
  throw TemplateFault("the method \"{:.40}\" is not supported", name);
}

Datum apply_function(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") throw BadRecord("{:.400}", to_text(arguments.get(0)));
  if (name == "strftime_now") return strftime_now(to_text(arguments.get(0, "format")));
  if (name == "range") return range(arguments);
  throw TemplateFault("the function \"{:.40}\" is not supported", name);
}

}  // namespace riata::jinja
