#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "text/templates/jinja_builtins.h"
#include "text/templates/jinja_syntax.h"

namespace riata::jinja {
namespace {

using Flavor = Datum::Flavor;

// One use of a filter.
struct Use {
  std::string_view name;
  const Datum& subject;
  const Arguments& arguments;

  [[nodiscard]] Datum text() const {
    return subject.is_string() ? subject : Datum::string(to_text(subject));
  }
  [[nodiscard]] bool flag(size_t position, std::string_view key) const {
    return is_true(arguments.get(position, key));
  }
  // Some filters take None for an empty list.
  [[nodiscard]] std::vector<Datum> items_if_any() const {
    return is_true(subject) ? elements(subject) : std::vector<Datum>();
  }
};

std::optional<double> number_in(std::string_view text) {
  text = strip(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// `path` is an index, names with dots between, or nothing for the item itself.
Datum attribute(Datum item, const Datum& path) {
  if (!path.is_string()) return path.is_integer() ? member(item, path) : item;
  for (const Datum& part : elements(apply_method("split", path, {{text_value(".")}}))) {
    const bool is_index = is_true(apply_method("isdigit", part, {}));
    item = member(item, is_index ? apply_filter("int", part, {}) : part);
  }
  return item;
}

// What sorting compares. The arguments at `position` and after it say how.
std::function<Datum(const Datum&)> sort_key(const Use& use, size_t position, const Datum& path) {
  return [path, exact = use.flag(position, "case_sensitive")](const Datum& item) {
    const Datum key = attribute(item, path);
    return key.is_string() && !exact ? apply_method("lower", key, {}) : key;
  };
}

std::vector<Datum> sorted(std::vector<Datum> items, const std::function<Datum(const Datum&)>& key,
                          bool is_reversed) {
  std::vector<std::pair<Datum, Datum>> keyed;
  keyed.reserve(items.size());
  for (const Datum& item : items) keyed.emplace_back(key(item), item);
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return is_reversed ? is_less(b.first, a.first) : is_less(a.first, b.first);
  });
  std::ranges::transform(keyed, items.begin(), &std::pair<Datum, Datum>::second);
  return items;
}

Datum sort(const Use& use) {
  const auto key = sort_key(use, 1, use.arguments.get(2, "attribute"));
  return Datum::list(sorted(elements(use.subject), key, use.flag(0, "reverse")));
}

Datum sort_dictionary(const Use& use) {
  const auto key =
      sort_key(use, 0, Datum::integer(use.arguments.get(1, "by").as_string() == "value" ? 1 : 0));
  return Datum::list(sorted(pairs(use.subject), key, use.flag(2, "reverse")));
}

Datum extreme(const Use& use) {
  const auto key = sort_key(use, 0, use.arguments.get(1, "attribute"));
  return member(Datum::list(sorted(elements(use.subject), key, use.name == "max")),
                Datum::integer(0));
}

Datum unique(const Use& use) {
  const auto key = sort_key(use, 0, use.arguments.get(1, "attribute"));
  std::set<std::string> seen;
  std::vector<Datum> items = elements(use.subject);
  std::erase_if(items, [&](const Datum& item) { return !seen.insert(key_for(key(item))).second; });
  return Datum::list(std::move(items), Flavor::kIterator);
}

// select and reject, and with an attribute selectattr and rejectattr.
Datum select(const Use& use) {
  const size_t test = use.name.ends_with("attr") ? 1 : 0;
  const Datum test_name = use.arguments.get(test);
  const Arguments rest = use.arguments.after(test + 1);
  std::vector<Datum> items = use.items_if_any();
  std::erase_if(items, [&](const Datum& item) {
    const Datum tested = test == 1 ? attribute(item, use.arguments.get(0)) : item;
    const bool passes =
        test_name.is_defined() ? apply_test(test_name.as_string(), tested, rest) : is_true(tested);
    return passes != use.name.starts_with("select");
  });
  return Datum::list(std::move(items), Flavor::kIterator);
}

Datum map(const Use& use) {
  const Arguments rest = use.arguments.after(1);
  std::vector<Datum> items = use.items_if_any();
  double size = 0;
  for (Datum& item : items) {
    item = use.arguments.positional.empty()
               ? attribute(item, use.arguments.get(0, "attribute"))
               : apply_filter(use.arguments.get(0).as_string(), item, rest);
    if (!item.is_defined()) item = use.arguments.get(kNone, "default");
    check_size(size += static_cast<double>(item.weight()));
  }
  return Datum::list(std::move(items), Flavor::kIterator);
}

std::vector<Datum> attributes(const Use& use, size_t position) {
  std::vector<Datum> items = elements(use.subject);
  for (Datum& item : items) item = attribute(item, use.arguments.get(position, "attribute"));
  return items;
}

Datum sum(const Use& use) {
  Datum total = use.arguments.get(1, "start", Datum::integer(0));
  double copied = 0;
  for (const Datum& item : attributes(use, 0)) {
    total = apply_operator("+", total, item);
    check_size(copied += static_cast<double>(total.weight()));
  }
  return total;
}

Datum reverse(const Use& use) {
  std::vector<Datum> items = elements(use.subject);
  std::ranges::reverse(items);
  return use.subject.is_string() ? Datum::string(join(items, ""))
                                 : Datum::list(std::move(items), Flavor::kIterator);
}

// A count of spaces, or the text itself.
std::string indentation(const Datum& width) {
  return to_text(width.is_string() ? width : apply_operator("*", text_value(" "), width));
}

// transformers has its own tojson, whose first argument isn't the indent.
Datum tojson(const Use& use) {
  use.arguments.allow(use.name, {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.is_ascii = use.flag(0, "ensure_ascii"), .sorts_keys = use.flag(3, "sort_keys")};
  if (const Datum indent = use.arguments.get(1, "indent", Datum::null()); !indent.is_null()) {
    style.indent = indentation(indent);
    style.comma = ",";
  }
  if (const Datum given = use.arguments.get(2, "separators"); given.items().size() == 2) {
    style.comma = to_text(given.items()[0]);
    style.colon = to_text(given.items()[1]);
  }
  if (style.indent.value_or("").size() + style.comma.size() + style.colon.size() > 24)
    throw TemplateFault("tojson's indent or separators are too long");
  return Datum::string(to_json(use.subject, style));
}

Datum indent(const Use& use) {
  const std::string margin = indentation(use.arguments.get(0, "width", Datum::integer(4)));
  std::vector<Datum> lines =
      elements(apply_method("splitlines", Datum::string(to_text(use.subject) + "\n"), {}));
  check_size(static_cast<double>(lines.size()) * static_cast<double>(margin.size()));
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i == 0 ? use.flag(1, "first") : use.flag(2, "blank") || is_true(lines[i]))
      lines[i] = Datum::string(margin + to_text(lines[i]));
  }
  return Datum::string(join(lines, "\n"));
}

// Unlike Python's, Jinja's words begin only after a space, a dash or a bracket.
Datum title(const Use& use) {
  const std::string text = to_text(use.subject);
  std::string out;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = std::min(text.find_first_of("-({[< \t\r\n", start), text.size() - 1) + 1;
    out +=
        apply_method("capitalize", Datum::string(text.substr(start, end - start)), {}).as_string();
  }
  return Datum::string(std::move(out));
}

Datum truncate(const Use& use) {
  Datum text = use.text();
  const Datum end = use.arguments.get(2, "end", text_value("..."));
  const int64_t longest = use.arguments.integer(0, "length", 255);
  if (length(text) <= longest + use.arguments.integer(3, "leeway", 5)) return text;
  const std::string kept =
      to_text(slice(text, Datum::null(), Datum::integer(longest - length(end)), Datum::null()));
  return Datum::string(kept.substr(0, use.flag(1, "killwords") ? kNone : kept.rfind(' ')) +
                       to_text(end));
}

Datum escape(const Use& use) {
  if (use.subject.flavor() == Flavor::kMarkup && use.name != "forceescape") return use.subject;
  static const std::map<char, std::string_view> kEntities{
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&#34;"}, {'\'', "&#39;"}};
  std::string out;
  for (const char& c : to_text(use.subject))
    out += kEntities.contains(c) ? kEntities.at(c) : std::string_view(&c, 1);
  return Datum::string(std::move(out), Flavor::kMarkup);
}

Datum to_number(const Use& use) {
  const bool is_whole = use.name == "int";
  use.arguments.allow(use.name, {"default"});
  if (is_whole && use.subject.is_whole()) return Datum::integer(use.subject.as_integer());
  const auto number =
      use.subject.is_number() ? use.subject.as_float() : number_in(use.subject.as_string());
  if (!is_whole)
    return number ? Datum::floating(*number) : use.arguments.get(0, "default", Datum::floating(0));
  return number && std::abs(*number) < 0x1p62 ? Datum::integer(static_cast<int64_t>(*number))
                                              : use.arguments.get(0, "default", Datum::integer(0));
}

Datum round(const Use& use) {
  const int64_t digits = use.arguments.integer(0, "precision", 0);
  const std::string method = to_text(use.arguments.get(1, "method", text_value("common")));
  if (!use.subject.is_number() || digits < 0 || digits > 20)
    throw BadRecord("it can't round {} to {} digits", describe(use.subject), digits);
  const double value = use.subject.as_float();
  if (method == "common") {
    return use.subject.is_whole()
               ? use.subject
               : Datum::floating(number_in(fmt::format("{:.{}f}", value, digits)).value_or(value));
  }
  const double unit = std::pow(10, digits);
  return Datum::floating((method == "ceil" ? std::ceil(value * unit) : std::floor(value * unit)) /
                         unit);
}

Datum batch(const Use& use) {
  const auto size = static_cast<size_t>(
      std::clamp<int64_t>(use.arguments.integer(0, "linecount", 1), 1, 1 << 16));
  std::vector<std::vector<Datum>> rows;
  for (const Datum& item : elements(use.subject)) {
    (rows.empty() || rows.back().size() == size ? rows.emplace_back() : rows.back())
        .push_back(item);
  }
  const Datum filler = use.arguments.get(1, "fill_with", Datum::null());
  if (!rows.empty() && !filler.is_null()) rows.back().resize(size, filler);
  std::vector<Datum> lists(rows.size());
  std::ranges::transform(rows, lists.begin(), [](const auto& row) { return Datum::list(row); });
  return Datum::list(std::move(lists), Flavor::kIterator);
}

Datum or_default(const Use& use) {
  const bool stays = use.flag(1, "boolean") ? is_true(use.subject) : use.subject.is_defined();
  return stays ? use.subject : use.arguments.get(0, "default_value", text_value(""));
}

Datum format(const Use& use) {
  const Datum values = use.arguments.names.empty()
                           ? Datum::list(use.arguments.positional, Flavor::kTuple)
                           : Datum::object(use.arguments.names, use.arguments.named);
  return Datum::string(format_with_percent(to_text(use.subject), values));
}

Datum replace(const Use& use) {
  const auto text = [&](size_t position, const char* key) {
    return Datum::string(to_text(use.arguments.get(position, key)));
  };
  return apply_method(
      "replace", use.text(),
      {{text(0, "old"), text(1, "new"), use.arguments.get(2, "count", Datum::null())}});
}

Datum as_method(const Use& use) {
  return apply_method(use.name == "trim" ? "strip" : use.name, use.text(), use.arguments);
}
Datum as_text(const Use& use) { return use.text(); }
Datum count(const Use& use) { return Datum::integer(length(use.subject)); }
Datum at_end(const Use& use) {
  return member(Datum::list(elements(use.subject)), Datum::integer(use.name == "first" ? 0 : -1));
}
Datum absolute(const Use& use) {
  return apply_operator(use.subject.as_float() < 0 ? "-" : "+", Datum::integer(0), use.subject);
}

}  // namespace

Datum apply_filter(std::string_view name, const Datum& subject, const Arguments& arguments) {
  static const std::map<std::string_view, Datum (*)(const Use&)> kFilters{
      {"abs", absolute},
      {"batch", batch},
      {"capitalize", as_method},
      {"center", as_method},
      {"count", count},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", sort_dictionary},
      {"e", escape},
      {"escape", escape},
      {"first", at_end},
      {"float", to_number},
      {"forceescape", escape},
      {"format", format},
      {"indent", indent},
      {"int", to_number},
      {"items", [](const Use& use) { return Datum::list(pairs(use.subject), Flavor::kIterator); }},
      {"join",
       [](const Use& use) {
         return Datum::string(join(attributes(use, 1), to_text(use.arguments.get(0, "d"))));
       }},
      {"last", at_end},
      {"length", count},
      {"list", [](const Use& use) { return Datum::list(elements(use.subject)); }},
      {"lower", as_method},
      {"map", map},
      {"max", extreme},
      {"min", extreme},
      {"reject", select},
      {"rejectattr", select},
      {"replace", replace},
      {"reverse", reverse},
      {"round", round},
      {"safe", [](const Use& use) { return Datum::string(to_text(use.subject), Flavor::kMarkup); }},
      {"select", select},
      {"selectattr", select},
      {"sort", sort},
      {"string", as_text},
      {"sum", sum},
      {"title", title},
      {"tojson", tojson},
      {"trim", as_method},
      {"truncate", truncate},
      {"unique", unique},
      {"upper", as_method}};
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) throw TemplateFault("the filter \"{:.40}\" is not supported", name);
  return filter->second({name, subject, arguments});
}

}  // namespace riata::jinja
