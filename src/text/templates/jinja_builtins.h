// Jinja's operators, filters and tests, and Python's methods, on values.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/templates/datum.h"

namespace riata::jinja {

struct Arguments {
  std::vector<Datum> positional;
  std::vector<std::string> names;
  std::vector<Datum> named;

  // By position or by name; undefined if it wasn't given.
  [[nodiscard]] Datum get(size_t position, std::string_view name = "") const;
  // Refuses any beyond those that are `supported`, which are in the order of their positions.
  void allow(std::string_view call, std::initializer_list<std::string_view> supported) const;
};

enum class Ends : uint8_t { kLeft, kRight, kBoth };
// Python's str.strip: of white space, or of the characters in `only`.
std::string_view strip(std::string_view text, Ends ends = Ends::kBoth, const Datum& only = {});

bool is_true(const Datum& value);
// What a loop over the value goes through.
std::vector<Datum> elements(const Datum& value);
Datum member(const Datum& object, const Datum& key);
Datum slice(const Datum& object, const Datum& start, const Datum& stop, const Datum& step);

// Each throws BadRecord for values that it can't take, and TemplateFault for a name it doesn't
// know.
Datum apply_operator(std::string_view symbol, const Datum& left, const Datum& right);
bool apply_test(std::string_view name, const Datum& subject, const Arguments& arguments);
Datum apply_filter(std::string_view name, const Datum& subject, const Arguments& arguments);
Datum apply_method(std::string_view name, const Datum& subject, const Arguments& arguments);
Datum apply_function(std::string_view name, const Arguments& arguments);

// Throws BadRecord if a template is about to make a text or a list of an absurd size.
void check_size(double bytes);

}  // namespace riata::jinja
