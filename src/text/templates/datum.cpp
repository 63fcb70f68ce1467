#include "text/templates/datum.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cmath>

namespace riata {

struct Datum::Container {
  std::vector<std::string> keys;
  std::vector<Datum> items;
  size_t weight = 1;
  int nesting = 1;
};

namespace {

const Datum kUndefined;

bool is_number(const Datum& value) {
  return value.is_integer() || value.kind() == Datum::Kind::kBool ||
         value.kind() == Datum::Kind::kFloat;
}

std::string float_text(double number) {
  std::string text = fmt::format("{}", number);
  if (std::isfinite(number) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

// Writes a value as JSON, or as Python writes it inside a list.
class Printer {
 public:
  enum class Style { kJson, kPython };

  Printer(Style style, std::optional<int> indent) : json_(style == Style::kJson), indent_(indent) {}

  std::string print(const Datum& value) {
    write(value, 0);
    return std::move(out_);
  }

 private:
  void write(const Datum& value, int level) {
    if (value.is_string()) {
      write_string(value.as_string());
    } else if (value.is_list() || value.is_object()) {
      write_container(value, level);
    } else if (json_ && value.kind() == Datum::Kind::kBool) {
      out_ += value.as_integer() != 0 ? "true" : "false";
    } else if (json_ && value.is_null()) {
      out_ += "null";
    } else if (json_ && !value.is_defined()) {
      throw BadRecord("an undefined value cannot be written as JSON");
    } else {
      out_ += to_text(value);
    }
  }

  void write_container(const Datum& value, int level) {
    const auto items = value.items();
    out_ += value.is_list() ? '[' : '{';
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) out_ += indent_ ? "," : ", ";
      start_line(level + 1);
      if (value.is_object()) {
        write_string(value.keys()[i]);
        out_ += ": ";
      }
      write(items[i], level + 1);
    }
    if (!items.empty()) start_line(level);
    out_ += value.is_list() ? ']' : '}';
  }

  void start_line(int level) {
    if (!indent_) return;
    out_ += '\n';
    out_.append(static_cast<size_t>(level) * static_cast<size_t>(*indent_), ' ');
  }

  void write_string(std::string_view text) {
    const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
    const char quote = json_ || (has('\'') && !has('"')) ? '"' : '\'';
    const std::string_view named = json_ ? "\n\r\t\b\f" : "\n\r\t";
    out_ += quote;
    for (const char c : text) {
      const auto byte = static_cast<unsigned char>(c);
      if (c == quote || c == '\\') {
        out_ += {'\\', c};
      } else if (const size_t which = named.find(c); which != std::string_view::npos) {
        out_ += {'\\', std::string_view("nrtbf")[which]};
      } else if (byte < ' ') {
        out_ += json_ ? fmt::format("\\u{:04x}", byte) : fmt::format("\\x{:02x}", byte);
      } else {
        out_ += c;
      }
    }
    out_ += quote;
  }

  bool json_;
  std::optional<int> indent_;
  std::string out_;
};

}  // namespace

Datum Datum::string(std::string value) {
  return {Kind::kString, std::make_shared<const std::string>(std::move(value))};
}

Datum Datum::list(std::vector<Datum> items) { return contain(Kind::kList, {}, std::move(items)); }

Datum Datum::object(std::vector<std::string> keys, std::vector<Datum> items) {
  return contain(Kind::kObject, std::move(keys), std::move(items));
}

Datum Datum::contain(Kind kind, std::vector<std::string> keys, std::vector<Datum> items) {
  Container made{std::move(keys), std::move(items)};
  for (const std::string& key : made.keys) made.weight += key.size();
  for (const Datum& item : made.items) {
    made.weight += item.weight();
    if (const Container* inner = item.container()) {
      made.nesting = std::max(made.nesting, inner->nesting + 1);
    }
  }
  if (made.nesting > kMaxNesting) {
    throw BadRecord("lists and objects are nested more than {} deep", kMaxNesting);
  }
  return {kind, std::make_shared<const Container>(std::move(made))};
}

const Datum::Container* Datum::container() const {
  const auto* held = std::get_if<std::shared_ptr<const Container>>(&payload_);
  return held != nullptr ? held->get() : nullptr;
}

int64_t Datum::as_integer() const {
  const auto* held = std::get_if<int64_t>(&payload_);
  return held != nullptr ? *held : 0;
}

double Datum::as_float() const {
  const auto* held = std::get_if<double>(&payload_);
  return held != nullptr ? *held : static_cast<double>(as_integer());
}

std::string_view Datum::as_string() const {
  const auto* held = std::get_if<std::shared_ptr<const std::string>>(&payload_);
  return held != nullptr ? std::string_view(**held) : std::string_view();
}

std::span<const Datum> Datum::items() const {
  const Container* held = container();
  return held != nullptr ? held->items : std::span<const Datum>();
}

std::span<const std::string> Datum::keys() const {
  const Container* held = container();
  return held != nullptr ? held->keys : std::span<const std::string>();
}

const Datum& Datum::operator[](std::string_view key) const {
  const auto names = keys();
  // Of two equal keys the later one counts, as in Python.
  for (size_t i = names.size(); i-- > 0;) {
    if (names[i] == key) return items()[i];
  }
  return kUndefined;
}

const Datum& Datum::field(std::string_view name) const {
  if (const Datum& exact = (*this)[name]; exact.is_defined()) return exact;
  const auto names = keys();
  for (size_t i = 0; i < names.size(); ++i) {
    if (same_name(names[i], name)) return items()[i];
  }
  return kUndefined;
}

size_t Datum::weight() const {
  const Container* held = container();
  return held != nullptr ? held->weight : 1 + as_string().size();
}

bool Datum::operator==(const Datum& other) const {
  if (is_integer() && other.is_integer()) return as_integer() == other.as_integer();
  if (is_number(*this) && is_number(other)) return as_float() == other.as_float();
  if (kind_ != other.kind_ || items().size() != other.items().size()) return false;
  if (is_string()) return as_string() == other.as_string();
  for (size_t i = 0; i < items().size(); ++i) {
    const bool same_place = is_list() || keys()[i] == other.keys()[i];
    if (items()[i] != (same_place ? other.items()[i] : other[keys()[i]])) return false;
  }
  return true;
}

std::string to_json(const Datum& value, std::optional<int> indent) {
  return Printer(Printer::Style::kJson, indent).print(value);
}

std::string to_text(const Datum& value) {
  switch (value.kind()) {
    case Datum::Kind::kUndefined:
      return "";
    case Datum::Kind::kNull:
      return "None";
    case Datum::Kind::kBool:
      return value.as_integer() != 0 ? "True" : "False";
    case Datum::Kind::kInteger:
      return std::to_string(value.as_integer());
    case Datum::Kind::kFloat:
      return float_text(value.as_float());
    case Datum::Kind::kString:
      return std::string(value.as_string());
    default:
      return Printer(Printer::Style::kPython, {}).print(value);
  }
}

std::string_view describe(const Datum& value) {
  switch (value.kind()) {
    case Datum::Kind::kUndefined:
      return "an undefined value";
    case Datum::Kind::kNull:
      return "null";
    case Datum::Kind::kBool:
      return "a truth value";
    case Datum::Kind::kString:
      return "a string";
    case Datum::Kind::kList:
      return "a list";
    case Datum::Kind::kObject:
      return "an object";
    default:
      return "a number";
  }
}

std::string list_keys(const Datum& object) {
  constexpr size_t kEnough = 400;
  std::string text;
  for (const std::string& key : object.keys()) {
    if (text.size() > kEnough) return text + " and more";
    if (!text.empty()) text += ", ";
    text += to_json(Datum::string(fmt::format("{:.60}", key)));
  }
  return text.empty() ? "none" : text;
}

std::string_view trim(std::string_view text) {
  const auto is_space = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

bool same_name(std::string_view a, std::string_view b) {
  return std::ranges::equal(trim(a), trim(b), [](unsigned char x, unsigned char y) {
    return std::tolower(x) == std::tolower(y);
  });
}

}  // namespace riata
