#include "text/templates/field_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "text/utf8.h"

namespace riata {
namespace {

const Datum* element(const Datum& list, std::string_view step) {
  const auto size = static_cast<int64_t>(list.items().size());
  int64_t index = 0;
  const auto [end, error] = std::from_chars(step.begin(), step.end(), index);
  if (error != std::errc() || end != step.end() || index < -size || index >= size) return nullptr;
  return &list.items()[static_cast<size_t>(index < 0 ? index + size : index)];
}

void append_text(const Datum& value, std::string_view path, std::string& out) {
  if (value.is_object()) {
    throw BadRecord(
        "the field \"{}\" holds an object, not text; add one of its "
        "fields to the name, as in a.b or a.0.b (it has {})",
        path, list_keys(value));
  }
  if (value.is_list()) {
    for (const Datum& item : value.items()) {
      if (&item != value.items().data()) out += ' ';
      append_text(item, path, out);
    }
  } else if (value.is_string()) {
    out += value.as_string();
  } else if (!value.is_null()) {
    out += to_text(value);
  }
}

}  // namespace

FieldTemplate::FieldTemplate(std::string_view pattern, std::string option)
    : option_(std::move(option)) {
  if (find_invalid_utf8(pattern) != std::string_view::npos) {
    throw InputError("{} is not valid UTF-8", option_);
  }
  const auto add_character = [&](char c) {
    if (parts_.empty() || parts_.back().is_field) parts_.emplace_back();
    parts_.back().text += c;
  };
  for (size_t i = 0; i < pattern.size(); ++i) {
    const std::string_view pair = pattern.substr(i, 2);
    if (pair == "{{" || pair == "}}" || pair == "\\\\") {
      add_character(pattern[i++]);
    } else if (pair == "\\n" || pair == "\\t") {
      add_character(pattern[++i] == 'n' ? '\n' : '\t');
    } else if (pattern[i] != '{' && pattern[i] != '}') {
      add_character(pattern[i]);
    } else {
      const size_t close = pattern.find_first_of("{}", i + 1);
      const std::string_view path = trim(pattern.substr(i + 1, close - i - 1));
      if (pattern[i] == '}' || close == std::string_view::npos || pattern[close] == '{' ||
          path.empty()) {
        throw InputError(
            "{} has a stray brace at byte {}: write a field as {{name}}, and a brace itself twice",
            option_, i + 1);
      }
      parts_.push_back({std::string(path), true});
      i = close;
    }
  }
}

FieldTemplate FieldTemplate::of_field(const std::string& path, std::string option) {
  FieldTemplate made;
  made.parts_.push_back({path, true});
  made.option_ = std::move(option);
  return made;
}

std::vector<std::string> FieldTemplate::columns() const {
  std::vector<std::string> names;
  for (const Part& part : parts_) {
    if (!part.is_field) continue;
    names.push_back(part.text);
    if (const size_t dot = part.text.find('.'); dot != std::string::npos) {
      names.push_back(part.text.substr(0, dot));
    }
  }
  return names;
}

const Datum& FieldTemplate::follow(const Datum& record, std::string_view path) const {
  // A column's own name may hold dots.
  if (const Datum& whole = record.field(path); whole.is_defined()) return whole;
  const Datum* value = &record;
  for (size_t begin = 0; begin <= path.size();) {
    const size_t end = std::min(path.find('.', begin), path.size());
    const std::string_view step = path.substr(begin, end - begin);
    const Datum* inner = value->is_list() ? element(*value, step) : &value->field(step);
    if (inner == nullptr || !inner->is_defined()) {
      const std::string holder =
          begin == 0 ? "the record" : fmt::format("\"{}\"", path.substr(0, begin - 1));
      const std::string holds = value->is_object() ? "has " + list_keys(*value)
                                : value->is_list()
                                    ? fmt::format("is a list of {}", value->items().size())
                                    : fmt::format("is {}", describe(*value));
      throw BadRecord("there is no field \"{}\" ({} {}); name the right one in {}", path, holder,
                      holds, option_);
    }
    value = inner;
    begin = end + 1;
  }
  return *value;
}

void FieldTemplate::fill(const Datum& record, FilledText& out) const {
  for (const Part& part : parts_) {
    if (!part.is_field) {
      out.text += part.text;
      continue;
    }
    const size_t begin = out.text.size();
    append_text(follow(record, part.text), part.text, out.text);
    out.fields.push_back({begin, out.text.size()});
  }
}

}  // namespace riata
