// The part of Jinja that chat templates use, as transformers sets it up. Anything else is refused
// by name. A template can only compute text: it reaches no file, clock or program.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/templates/datum.h"
#include "text/templates/field_template.h"

namespace riata::jinja {

struct Node;

// What one pass of a loop wrote.
struct Pass {
  const void* item = nullptr;  // the identity of the object that it went over
  Range bytes;
};

struct Output {
  std::string text;
  std::vector<Pass> passes;
  std::vector<Range> generations;  // what {% generation %} blocks wrote
};

class Template {
 public:
  // Throws an InputError that gives `name` and the line.
  Template(std::string_view source, std::string name);

  // `variables` is an object. Throws BadRecord if the template fails on these values or rejects
  // them, and InputError for a filter, test or function that isn't supported.
  [[nodiscard]] Output render(const Datum& variables) const;

 private:
  std::string name_;
  std::shared_ptr<const Node> root_;
};

}  // namespace riata::jinja
