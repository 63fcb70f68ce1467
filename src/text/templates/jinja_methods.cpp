// Python's methods of strings, dictionaries and lists. As in Jinja's sandbox, none changes
// anything.
#include <utf8proc.h>

#include <algorithm>
#include <functional>
#include <map>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"
#include "text/utf8.h"

namespace riata::jinja {
namespace {

bool is_space(int32_t c) {
  return (c >= 0x09 && c <= 0x0D) || (c >= 0x1C && c <= 0x20) || c == 0x85 || c == 0xA0 ||
         c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F ||
         c == 0x205F || c == 0x3000;
}
bool is_decimal(int32_t c) { return utf8proc_category(c) == UTF8PROC_CATEGORY_ND; }
bool is_letter(int32_t c) {
  return utf8proc_category(c) >= UTF8PROC_CATEGORY_LU &&
         utf8proc_category(c) <= UTF8PROC_CATEGORY_LO;
}
bool is_cased(int32_t c) { return utf8proc_isupper(c) != 0 || utf8proc_islower(c) != 0; }
int32_t next_character(std::string_view text, size_t& at) {
  return static_cast<int32_t>(next_code_point(text, at));
}

// One call of a string's method.
struct Call {
  std::string_view name;
  std::string_view text;
  const Arguments& arguments;

  [[nodiscard]] std::string_view argument(size_t position) const {
    if (position < arguments.positional.size() && arguments.positional[position].is_string())
      return arguments.positional[position].as_string();
    throw BadRecord("\"{}\" takes a string, not {}", name, describe(arguments.get(position)));
  }
  [[nodiscard]] bool is_from_right() const { return name.starts_with('r'); }
  [[nodiscard]] size_t count(size_t position, std::string_view key) const {
    return static_cast<size_t>(arguments.integer(position, key, -1));  // so -1 is any number
  }
};

void add_part(std::vector<Datum>& parts, std::string_view part) {
  check_size(static_cast<double>(parts.size() * sizeof(std::string)));
  parts.push_back(text_value(part));
}

std::vector<Datum> split_at(std::string_view text, std::string_view mark, size_t most,
                            bool from_right) {
  if (mark.empty()) throw BadRecord("splitting needs a text to look for");
  std::vector<Datum> parts;
  while (parts.size() < most) {
    const size_t at = from_right ? text.rfind(mark) : text.find(mark);
    if (at == kNone) break;
    std::array sides{text.substr(0, at), text.substr(at + mark.size())};
    add_part(parts, sides[from_right ? 1 : 0]);
    text = sides[from_right ? 0 : 1];
  }
  add_part(parts, text);
  return parts;
}

std::vector<Datum> split_words(std::string_view text, size_t most, bool from_right) {
  std::vector<Datum> parts;
  while (!(text = strip(text, from_right ? Ends::kRight : Ends::kLeft)).empty()) {
    size_t edge = from_right ? text.size() : 0;
    for (size_t at = edge; at != (from_right ? 0 : text.size()); edge = at) {
      const char32_t c = from_right ? previous_code_point(text, at) : next_code_point(text, at);
      if (is_space(static_cast<int32_t>(c)) && parts.size() < most) break;
    }
    add_part(parts, from_right ? text.substr(edge) : text.substr(0, edge));
    text = from_right ? text.substr(0, edge) : text.substr(edge);
  }
  return parts;
}

Datum split(const Call& call) {
  call.arguments.allow(call.name, {"sep", "maxsplit"});
  const Datum mark = call.arguments.get(0, "sep");
  const size_t most = call.count(1, "maxsplit");
  std::vector<Datum> parts = mark.is_string()
                                 ? split_at(call.text, mark.as_string(), most, call.is_from_right())
                                 : split_words(call.text, most, call.is_from_right());
  if (call.is_from_right()) std::ranges::reverse(parts);
  return Datum::list(std::move(parts));
}

Datum split_lines(const Call& call) {
  const bool keeps_ends = is_true(call.arguments.get(0, "keepends"));
  std::vector<Datum> lines;
  size_t start = 0;
  for (size_t at = 0; at < call.text.size();) {
    const size_t end = at;
    const char32_t c = next_code_point(call.text, at);
    if (std::u32string_view(U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029").find(c) == kNone) continue;
    if (call.text.substr(end, 2) == "\r\n") ++at;
    add_part(lines, call.text.substr(start, (keeps_ends ? at : end) - start));
    start = at;
  }
  if (start < call.text.size()) add_part(lines, call.text.substr(start));
  return Datum::list(std::move(lines));
}

Datum partition(const Call& call) {
  std::vector<Datum> parts = split_at(call.text, call.argument(0), 1, call.is_from_right());
  parts.insert(parts.begin() + 1, text_value(parts.size() == 2 ? call.argument(0) : ""));
  parts.resize(3, text_value(""));
  if (call.is_from_right()) std::ranges::reverse(parts);
  return Datum::list(std::move(parts), Datum::Flavor::kTuple);
}

Datum replace(const Call& call) {
  call.arguments.allow(call.name, {"old", "new", "count"});
  const auto parts = split_at(call.text, call.argument(0), call.count(2, "count"), false);
  return Datum::string(join(parts, call.argument(1)));
}

// The text between a start and an end that may follow the first argument.
Datum searched(const Call& call) {
  return slice(text_value(call.text), call.arguments.get(1, "", Datum::null()),
               call.arguments.get(2, "", Datum::null()), Datum::null());
}

Datum has_affix(const Call& call) {
  const Datum part = searched(call);
  const Datum given = call.arguments.get(0);
  const auto affixes =
      given.is_list() ? elements(given) : std::vector{text_value(call.argument(0))};
  return Datum::boolean(std::ranges::any_of(affixes, [&](const Datum& affix) {
    return call.name == "startswith" ? part.as_string().starts_with(affix.as_string())
                                     : part.as_string().ends_with(affix.as_string());
  }));
}

Datum find(const Call& call) {
  const Datum part = searched(call);
  const std::string_view text = part.as_string();
  const size_t at =
      call.is_from_right() ? text.rfind(call.argument(0)) : text.find(call.argument(0));
  if (at == kNone && call.name.ends_with("index"))
    throw BadRecord("\"{}\" finds nothing", call.name);
  if (at == kNone) return Datum::integer(-1);
  const int64_t start = call.arguments.integer(1, "", 0);
  const int64_t skipped =
      start < 0 ? std::max<int64_t>(start + length(text_value(call.text)), 0) : start;
  return Datum::integer(skipped + length(text_value(text.substr(0, at))));
}

Datum change_case(const Call& call) {
  std::string out;
  bool follows_letter = false;
  for (size_t at = 0; at < call.text.size();) {
    const bool begins =
        call.name == "title" ? !follows_letter : call.name == "capitalize" && at == 0;
    const int32_t c = next_character(call.text, at);
    follows_letter = is_cased(c);
    if (c == U'ß' && (begins || call.name == "upper")) {
      out += begins ? "Ss" : "SS";
    } else {
      append_utf8(call.name == "upper" ? utf8proc_toupper(c)
                  : begins             ? utf8proc_totitle(c)
                                       : utf8proc_tolower(c),
                  out);
    }
  }
  return Datum::string(std::move(out));
}

Datum pad(const Call& call) {
  const int64_t width = call.arguments.integer(0, "width", 80);
  const int64_t missing = std::max<int64_t>(width - length(text_value(call.text)), 0);
  const Datum filler = call.arguments.get(1, "", text_value(call.name == "zfill" ? "0" : " "));
  const auto run = [&](int64_t count) {
    return to_text(apply_operator("*", filler, Datum::integer(count)));
  };
  const int64_t before = call.name == "center"  ? missing / 2 + (missing & width & 1)
                         : call.name == "ljust" ? 0
                                                : missing;
  const size_t sign = call.name == "zfill" && call.text.find_first_of("+-") == 0 ? 1 : 0;
  return Datum::string(fmt::format("{}{}{}{}", call.text.substr(0, sign), run(before),
                                   call.text.substr(sign), run(missing - before)));
}

using Method = std::function<Datum(const Call&)>;

Method stripping(Ends ends) {
  return [ends](const Call& call) {
    return text_value(strip(call.text, ends, call.arguments.get(0, "chars")));
  };
}

Method every_character(bool (*passes)(int32_t)) {
  return [passes](const Call& call) {
    bool all = !call.text.empty();
    for (size_t at = 0; all && at < call.text.size();) all = passes(next_character(call.text, at));
    return Datum::boolean(all);
  };
}

Datum is_in_one_case(const Call& call) {
  const auto is_as = [&](const char* name) {
    return change_case({name, call.text, call.arguments}).as_string() == call.text;
  };
  return Datum::boolean(is_as("upper") != is_as("lower") &&
                        is_as("upper") == (call.name == "isupper"));
}

const std::map<std::string_view, Method>& string_methods() {
  static const std::map<std::string_view, Method> methods{
      {"capitalize", change_case},
      {"lower", change_case},
      {"title", change_case},
      {"upper", change_case},
      {"center", pad},
      {"ljust", pad},
      {"rjust", pad},
      {"zfill", pad},
      {"find", find},
      {"index", find},
      {"rfind", find},
      {"rindex", find},
      {"endswith", has_affix},
      {"startswith", has_affix},
      {"partition", partition},
      {"rpartition", partition},
      {"split", split},
      {"rsplit", split},
      {"splitlines", split_lines},
      {"replace", replace},
      {"strip", stripping(Ends::kBoth)},
      {"lstrip", stripping(Ends::kLeft)},
      {"rstrip", stripping(Ends::kRight)},
      {"isalnum", every_character([](int32_t c) { return is_letter(c) || is_decimal(c); })},
      {"isalpha", every_character(is_letter)},
      {"isdecimal", every_character(is_decimal)},
      {"isdigit", every_character(is_decimal)},
      {"isspace", every_character(is_space)},
      {"islower", is_in_one_case},
      {"isupper", is_in_one_case},
      {"count",
       [](const Call& call) {
         return Datum::integer(
             std::ssize(split_at(searched(call).as_string(), call.argument(0), kNone, false)) - 1);
       }},
      {"format",
       [](const Call& call) {
         return Datum::string(format_with_braces(call.text, call.arguments));
       }},
      {"join",
       [](const Call& call) {
         return Datum::string(join(elements(call.arguments.get(0)), call.text));
       }},
      {"removeprefix",
       [](const Call& call) {
         return text_value(call.text.substr(
             call.text.starts_with(call.argument(0)) ? call.argument(0).size() : 0));
       }},
      {"removesuffix", [](const Call& call) {
         const size_t cut = call.text.ends_with(call.argument(0)) ? call.argument(0).size() : 0;
         return text_value(call.text.substr(0, call.text.size() - cut));
       }}};
  return methods;
}

// Undefined if it has no such method.
Datum apply_to_container(std::string_view name, const Datum& subject, const Arguments& arguments) {
  const auto items = subject.items();
  if (name == "copy") return subject;
  if (subject.is_list()) {
    if (name == "count") return Datum::integer(std::ranges::count(items, arguments.get(0)));
    const auto found = std::ranges::find(items, arguments.get(0));
    if (name == "index" && found == items.end()) throw BadRecord("\"index\" finds nothing");
    return name == "index" ? Datum::integer(found - items.begin()) : Datum();
  }
  if (name == "items") return Datum::list(pairs(subject));
  if (name == "keys") return Datum::list(elements(subject));
  return name == "values" ? Datum::list({items.begin(), items.end()}) : Datum();
}

}  // namespace

std::string_view strip(std::string_view text, Ends ends, const Datum& only) {
  const auto is_stripped = [&](size_t at) {
    if (!only.is_string()) return is_space(next_character(text, at));
    return only.as_string().find(text.substr(at, utf8_length(text[at]))) != kNone;
  };
  while (ends != Ends::kRight && !text.empty() && is_stripped(0)) {
    text.remove_prefix(utf8_length(text.front()));
  }
  while (ends != Ends::kLeft && !text.empty()) {
    size_t last = text.size();
    previous_code_point(text, last);
    if (!is_stripped(last)) break;
    text = text.substr(0, last);
  }
  return text;
}

std::string join(std::span<const Datum> items, std::string_view separator) {
  check_size(static_cast<double>(items.size()) * static_cast<double>(separator.size()));
  std::string text;
  for (const Datum& item : items) {
    if (&item != items.data()) text += separator;
    text += to_text(item);
  }
  return text;
}

Datum apply_method(std::string_view name, const Datum& subject, const Arguments& arguments) {
  if (subject.is_string()) {
    const auto method = string_methods().find(name);
    if (method == string_methods().end())
      throw TemplateFault("the method \"{:.40}\" is not supported", name);
    return method->second({name, subject.as_string(), arguments});
  }
  if (subject.is_object() && name == "get") {
    const Datum& found = subject[key_for(arguments.get(0))];
    return found.is_defined() ? found : arguments.get(1, "", Datum::null());
  }
  if (name == "cycle" && subject["index0"].is_integer() && !arguments.positional.empty()) {
    return arguments.get(static_cast<size_t>(subject["index0"].as_integer()) %
                         arguments.positional.size());
  }
  Datum result = subject.is_list() || subject.is_object()
                     ? apply_to_container(name, subject, arguments)
                     : Datum();
  if (!result.is_defined()) throw BadRecord("{} has no method \"{:.40}\"", describe(subject), name);
  return result;
}

}  // namespace riata::jinja
