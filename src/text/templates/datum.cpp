#include "text/templates/datum.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "text/utf8.h"

namespace riata {

struct Datum::Container {
  std::vector<std::string> keys;
  std::vector<Datum> items;
  size_t weight = 1;
  int nesting = 1;
};

namespace {

const Datum kUndefined;

// No UTF-8 holds it.
constexpr char kNotAString = '\xFF';

std::string float_text(double number) {
  std::string text = fmt::format("{}", number);
  if (std::isfinite(number) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

// Writes a value as JSON, or as Python writes it inside a list.
class Printer {
 public:
  // Without a style it is Python's.
  explicit Printer(const std::optional<JsonStyle>& style)
      : json_(style.has_value()), style_(style.value_or(JsonStyle())) {}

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
    } else if (!value.is_defined()) {
      if (json_) throw BadRecord("an undefined value cannot be written as JSON");
      out_ += "Undefined";
    } else {
      out_ += to_text(value);
    }
  }

  void write_container(const Datum& value, int level) {
    const bool is_tuple = !json_ && value.flavor() == Datum::Flavor::kTuple;
    const std::string_view brackets = value.is_object() ? "{}" : is_tuple ? "()" : "[]";
    std::vector<size_t> order(value.items().size());
    std::iota(order.begin(), order.end(), 0);
    if (style_.sorts_keys && value.is_object())
      std::ranges::sort(order, {}, [&](size_t i) { return value.keys()[i]; });
    out_ += brackets[0];
    for (const size_t i : order) {
      if (i != order.front()) out_ += style_.comma;
      start_line(level + 1);
      if (value.is_object()) {
        const Datum key = value_of_key(value.keys()[i]);
        write(json_ && !key.is_string() ? Datum::string(to_json(key)) : key, level);
        out_ += style_.colon;
      }
      write(value.items()[i], level + 1);
    }
    if (is_tuple && order.size() == 1) out_ += ',';
    if (!order.empty()) start_line(level);
    out_ += brackets[1];
  }

  void start_line(int level) {
    if (!style_.indent) return;
    out_ += '\n';
    for (int i = 0; i < level; ++i) out_ += *style_.indent;
  }

  void write_string(std::string_view text) {
    const auto has = [&](char c) { return text.find(c) != std::string_view::npos; };
    const char quote = json_ || (has('\'') && !has('"')) ? '"' : '\'';
    const std::string_view named = json_ ? "\n\r\t\b\f" : "\n\r\t";
    const bool escapes_more = !json_ || style_.is_ascii;
    out_ += quote;
    for (size_t at = 0; at < text.size();) {
      const char c = text[at];
      if (const size_t which = named.find(c);
          c == quote || c == '\\' || which != std::string_view::npos) {
        out_ += {'\\', which != std::string_view::npos ? std::string_view("nrtbf")[which] : c};
        ++at;
      } else if (const auto byte = static_cast<unsigned char>(c);
                 byte < ' ' || (byte > '~' && escapes_more)) {
        write_unusual(next_code_point(text, at));
      } else {
        out_ += text[at++];
      }
    }
    out_ += quote;
  }

  void write_unusual(char32_t character) {
    const auto c = static_cast<uint32_t>(character);
    const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(c));
    if (json_ && c > 0xFFFF) {
      out_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (c >> 10U), 0xDC00 + (c & 0x3FFU));
    } else if (json_) {
      out_ += fmt::format("\\u{:04x}", c);
    } else if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) {
      append_utf8(character, out_);
    } else {
      out_ += fmt::format(fmt::runtime(c <= 0xFF     ? "\\x{:02x}"
                                       : c <= 0xFFFF ? "\\u{:04x}"
                                                     : "\\U{:08x}"),
                          c);
    }
  }

  bool json_;
  JsonStyle style_;
  std::string out_;
};

}  // namespace

Datum Datum::string(std::string value, Flavor flavor) {
  Datum made{Kind::kString, std::make_shared<const std::string>(std::move(value))};
  made.flavor_ = flavor;
  return made;
}

Datum Datum::list(std::vector<Datum> items, Flavor flavor) {
  Datum made = contain(Kind::kList, {}, std::move(items));
  made.flavor_ = flavor;
  return made;
}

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
  if (is_number() && other.is_number()) return as_float() == other.as_float();
  if (kind_ != other.kind_ || items().size() != other.items().size()) return false;
  if (kind_ == Kind::kOpaque) return as_integer() == other.as_integer();
  if (is_string()) return as_string() == other.as_string();
  for (size_t i = 0; i < items().size(); ++i) {
    const bool same_place = is_list() || keys()[i] == other.keys()[i];
    if (items()[i] != (same_place ? other.items()[i] : other[keys()[i]])) return false;
  }
  return true;
}

std::string key_for(const Datum& value) {
  if (value.is_string()) return to_text(value);
  return kNotAString + (value.is_defined() ? to_json(value) : "null");
}

Datum value_of_key(std::string_view key) {
  return key.starts_with(kNotAString) ? from_json(key.substr(1)) : Datum::string(std::string(key));
}

std::string to_json(const Datum& value, const JsonStyle& style) {
  return Printer(style).print(value);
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
    case Datum::Kind::kOpaque:
      throw BadRecord("{} is written as text", describe(value));
    default:
      return Printer(std::nullopt).print(value);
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
    case Datum::Kind::kOpaque:
      return "a function or a namespace";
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
