// JSON text to a Datum, with nlohmann's parser.
#include "base/json.h"

#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "text/templates/datum.h"

namespace riata {
namespace {

// A value takes 32 bytes, and a text, list or object about three times as much again.
constexpr size_t kMaxValues = 16'000'000;

// The parser's events, by the names that it calls.
class Builder {
 public:
  explicit Builder(const KeyFilter& wanted) : wanted_(wanted) {}

  bool null() { return add(Datum::null()); }
  bool boolean(bool value) { return add(Datum::boolean(value)); }
  bool number_integer(int64_t value) { return add(Datum::integer(value)); }
  bool number_unsigned(uint64_t value) {
    return add(value <= static_cast<uint64_t>(std::numeric_limits<int64_t>::max())
                   ? Datum::integer(static_cast<int64_t>(value))
                   : Datum::floating(static_cast<double>(value)));
  }
  bool number_float(double value, const std::string& /*text*/) {
    return add(Datum::floating(value));
  }
  bool string(const std::string& value) {
    return add(is_skipping_ ? Datum() : Datum::string(value), 4);
  }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_array(size_t /*size*/) {
    if (open_.size() == kMaxNesting) {
      throw BadRecord("lists and objects are nested more than {} deep", kMaxNesting);
    }
    open_.emplace_back();
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool key(const std::string& name) {
    if (open_.size() == 1) is_skipping_ = wanted_ && !wanted_(name);
    if (open_.size() == 1 || !is_skipping_) open_.back().keys.push_back(name);
    return true;
  }
  bool end_array() {
    return close(is_skipping_ ? Datum() : Datum::list(std::move(open_.back().items)));
  }
  bool end_object() {
    if (open_.size() == 1) is_skipping_ = false;
    if (is_skipping_) return close({});
    return close(Datum::object(std::move(open_.back().keys), std::move(open_.back().items)));
  }

  static bool parse_error(size_t position, const std::string& /*token*/,
                          const nlohmann::json::exception& error) {
    // The library's message counts lines within the record, and may quote megabytes of it.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    const size_t dash = reason.find(" - ");
    reason = dash != std::string_view::npos ? reason.substr(dash + 3) : "a number is too large";
    throw BadRecord("broken JSON at byte {} of the record ({})", position, reason)
        .at(position > 0 ? position - 1 : 0);
  }

  Datum take() { return std::move(result_); }

 private:
  struct Open {
    std::vector<std::string> keys;
    std::vector<Datum> items;
  };

  bool add(Datum value, size_t weight = 1) {
    if (is_skipping_) {
      if (open_.size() == 1) open_.back().items.push_back(Datum::null());
      return true;
    }
    values_ += weight;
    if (values_ > kMaxValues) {
      throw BadRecord(
          "the fields that are read hold over {} million numbers, or {} million "
          "texts, lists and objects; split the record",
          kMaxValues / 1'000'000, kMaxValues / 4'000'000);
    }
    if (open_.empty()) {
      result_ = std::move(value);
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  bool close(Datum value) {
    open_.pop_back();
    return add(std::move(value), 4);
  }

  const KeyFilter& wanted_;
  bool is_skipping_ = false;
  size_t values_ = 0;
  std::vector<Open> open_;
  Datum result_;
};

Datum parse(std::string_view text, const KeyFilter& wanted) {
  Builder builder(wanted);
  if (!nlohmann::json::sax_parse(text.begin(), text.end(), &builder))
    throw BadRecord("broken JSON");
  return builder.take();
}

}  // namespace

Datum from_json(std::string_view text, const KeyFilter& wanted) {
  // The parser would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    throw BadRecord("broken JSON: a NUL byte").at(nul);
  }
  try {
    return parse(text, wanted);
  } catch (const BadRecord&) {
    const std::string fixed =
        replace_non_finite(text, [](std::string_view) { return std::string("null"); });
    if (fixed == text) throw;
    return parse(fixed, wanted);
  }
}

}  // namespace riata
