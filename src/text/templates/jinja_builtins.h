// Jinja's operators, filters and tests, and Python's methods, on values.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/templates/datum.h"

namespace riata::jinja {

inline constexpr size_t kNone = std::string_view::npos;

struct Arguments {
  std::vector<Datum> positional;
  std::vector<std::string> names;
  std::vector<Datum> named;

  // By position or by name; `fallback` if it wasn't given.
  [[nodiscard]] Datum get(size_t position, std::string_view name = "",
                          const Datum& fallback = {}) const;
  [[nodiscard]] int64_t integer(size_t position, std::string_view name, int64_t fallback) const;
  [[nodiscard]] Arguments after(size_t count) const;
  // Refuses any beyond those that are `supported`, which are in the order of their positions.
  void allow(std::string_view call, std::initializer_list<std::string_view> supported) const;
};

// Stands for a built-in function or method that is named and not called.
inline const Datum kBuiltIn = Datum::opaque(-1);

inline Datum text_value(std::string_view text) { return Datum::string(std::string(text)); }
bool is_true(const Datum& value);
bool is_less(const Datum& left, const Datum& right);
int64_t length(const Datum& value);
// What a loop over the value goes through.
std::vector<Datum> elements(const Datum& value);
std::vector<Datum> pairs(const Datum& object);
// As in Python, a key that comes again keeps its place and takes the later value.
Datum dictionary(std::span<const Datum> keys_and_values);
Datum member(const Datum& object, const Datum& key);
Datum slice(const Datum& object, const Datum& start, const Datum& stop, const Datum& step);

enum class Ends : uint8_t { kLeft, kRight, kBoth };
// Python's str.strip: of white space, or of the characters in `only`.
std::string_view strip(std::string_view text, Ends ends = Ends::kBoth, const Datum& only = {});
std::string join(std::span<const Datum> items, std::string_view separator);
// Python's `format % values`, and its str.format.
std::string format_with_percent(std::string_view format, const Datum& values);
std::string format_with_braces(std::string_view format, const Arguments& arguments);

// Each throws BadRecord for values that it can't take, and TemplateFault for a name it doesn't
// know.
Datum apply_operator(std::string_view symbol, const Datum& left, const Datum& right);
bool apply_test(std::string_view name, const Datum& subject, const Arguments& arguments);
Datum apply_filter(std::string_view name, const Datum& subject, const Arguments& arguments);
Datum apply_method(std::string_view name, const Datum& subject, const Arguments& arguments);
Datum apply_function(std::string_view name, const Arguments& arguments);
bool is_function(std::string_view name);

// Throws BadRecord if a template is about to make a text or a list of an absurd size.
void check_size(double bytes);

}  // namespace riata::jinja
