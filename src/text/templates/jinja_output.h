#pragma once

#include <functional>

#include "text/templates/jinja.h"

namespace riata::jinja {

// Collects a template's text, with the marks of who says what.
class Writer {
 public:
  [[nodiscard]] size_t size() const { return output_.text.size(); }

  // If it `is_computed`, the text may hold captured ones, whose marks then take their place here.
  // Returns the work that looking for them took.
  size_t write(std::string_view text, bool is_computed);
  // Each marks what has been written since `begin`.
  void mark_generation(size_t begin) { output_.generations.push_back({begin, size()}); }
  void mark_pass(size_t begin, const void* message) {
    if (size() > begin) output_.passes.push_back({message, {begin, size()}});
  }

  // Returns what `work` writes, as a macro or a set block does.
  Datum capture(const std::function<void()>& work);

  Output finish();

 private:
  Output output_;
  std::vector<Output> captured_;  // with marks, and not yet written
};

}  // namespace riata::jinja
