// Text with a record's fields in it: "Summarize: {article}", "{instances.0.output}".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/templates/datum.h"

namespace riata {

// A range of bytes or tokens.
struct Range {
  size_t begin = 0;
  size_t end = 0;
  [[nodiscard]] size_t size() const { return end - begin; }
};

struct FilledText {
  std::string text;
  std::vector<Range> fields;  // where the record's own words stand
};

class FieldTemplate {
 public:
  FieldTemplate() = default;
  // "{{" and "}}" stand for braces, and "\n", "\t" and "\\" mean what they do in C, since a shell
  // leaves them as typed. `option` is the flag to name in messages.
  FieldTemplate(std::string_view pattern, std::string option);
  // The template that is one field and nothing else.
  static FieldTemplate of_field(const std::string& path, std::string option);

  [[nodiscard]] bool empty() const { return parts_.empty(); }
  // The record's own fields that the template may read.
  [[nodiscard]] std::vector<std::string> columns() const;

  // Appends to `out`. Throws BadRecord if a field is missing or isn't text.
  void fill(const Datum& record, FilledText& out) const;

 private:
  struct Part {
    std::string text;  // the template's words, or the path of a field
    bool is_field = false;
  };

  [[nodiscard]] const Datum& follow(const Datum& record, std::string_view path) const;

  std::vector<Part> parts_;
  std::string option_;
};

}  // namespace riata
