// Jinja, as transformers sets it up for chat templates. The little that is left out is refused by
// name. A template can only compute text: it reaches no file, clock or program.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/templates/datum.h"
#include "text/templates/field_template.h"

namespace riata::jinja {

struct Node;

// What one pass of a loop over messages wrote.
struct Pass {
  const void* item = nullptr;  // the message's identity
  Range bytes;
};

// The marks are in the order of their starts.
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
  // Whether that name stands anywhere in its code.
  [[nodiscard]] bool mentions(const std::string& name) const { return names_.contains(name); }

 private:
  std::set<std::string> names_;
  std::string name_;
  std::shared_ptr<const Node> root_;
};

}  // namespace riata::jinja
