// Arguments, and the functions that a template can call.
#include "text/templates/jinja_builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "text/templates/jinja_syntax.h"

namespace riata::jinja {
namespace {

// Always 26 July 2024, the date that Llama 3.1 prints, so that a dataset doesn't depend on the day.
Datum strftime_now(const std::string& format) {
  const std::tm day{
      .tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207, .tm_isdst = -1};
  std::array<char, 4096> text{};
  return text_value({text.data(), std::strftime(text.data(), text.size(), format.c_str(), &day)});
}

Datum range(const Arguments& arguments) {
  constexpr int64_t kLongest = 100'000;  // as in Jinja's sandbox
  arguments.allow("range", {"start", "stop", "step"});
  const bool has_start = arguments.get(1).is_defined();
  const int64_t stop = arguments.integer(has_start ? 1 : 0, "", 0);
  const int64_t step = arguments.integer(2, "", 1);
  std::vector<Datum> numbers;
  for (int64_t i = has_start ? arguments.integer(0, "", 0) : 0; step < 0 ? i > stop : i < stop;
       i += step) {
    if (numbers.size() == kLongest) throw BadRecord("a range is longer than {}", kLongest);
    numbers.push_back(Datum::integer(i));
  }
  return Datum::list(std::move(numbers));
}

Datum dict(const Arguments& arguments) {
  const Datum start = arguments.get(0);
  std::vector<Datum> flat;
  for (const Datum& pair : start.is_object() ? pairs(start) : elements(start)) {
    if (pair.items().size() != 2) throw BadRecord("dict takes pairs, not {}", describe(pair));
    flat.insert(flat.end(), pair.items().begin(), pair.items().end());
  }
  for (size_t i = 0; i < arguments.names.size(); ++i) {
    flat.insert(flat.end(), {Datum::string(arguments.names[i]), arguments.named[i]});
  }
  return dictionary(flat);
}

}  // namespace

Datum Arguments::get(size_t position, std::string_view name, const Datum& fallback) const {
  if (position < positional.size()) return positional[position];
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? named[found - names.begin()] : fallback;
}

int64_t Arguments::integer(size_t position, std::string_view name, int64_t fallback) const {
  constexpr int64_t kLargest = int64_t{1} << 60;
  const Datum value = get(position, name, Datum::null());
  if (value.is_null()) return fallback;
  if (!value.is_whole()) throw BadRecord("{} stands where a whole number should", describe(value));
  return std::clamp(value.as_integer(), -kLargest, kLargest);
}

Arguments Arguments::after(size_t count) const {
  const auto rest = std::span(positional).subspan(std::min(count, positional.size()));
  return {{rest.begin(), rest.end()}, names, named};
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

bool is_function(std::string_view name) {
  return name == "raise_exception" || name == "strftime_now" || name == "range" || name == "dict" ||
         name == "namespace" || name == "joiner";
}

Datum apply_function(std::string_view name, const Arguments& arguments) {
  if (name == "raise_exception") throw BadRecord("{:.400}", to_text(arguments.get(0, "message")));
  if (name == "strftime_now") return strftime_now(to_text(arguments.get(0, "format")));
  if (name == "range") return range(arguments);
  if (name == "dict") return dict(arguments);
  throw TemplateFault("the function \"{:.40}\" is not supported", name);
}

}  // namespace riata::jinja
