// JSON text to a Datum, with nlohmann's parser.
#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "text/templates/datum.h"

namespace riata {
namespace {

// The parser's events, by the names that it calls.
class Builder {
 public:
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
  bool string(const std::string& value) { return add(Datum::string(value)); }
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
    open_.back().keys.push_back(name);
    return true;
  }
  bool end_array() { return close(Datum::list(std::move(open_.back().items))); }
  bool end_object() {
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

  bool add(Datum value) {
    if (open_.empty()) {
      result_ = std::move(value);
    } else {
      open_.back().items.push_back(std::move(value));
    }
    return true;
  }

  bool close(Datum value) {
    open_.pop_back();
    return add(std::move(value));
  }

  std::vector<Open> open_;
  Datum result_;
};

}  // namespace

Datum from_json(std::string_view text) {
  // The parser would take a NUL for the end of the text.
  if (const size_t nul = text.find('\0'); nul != std::string_view::npos) {
    throw BadRecord("broken JSON: a NUL byte").at(nul);
  }
  Builder builder;
  if (!nlohmann::json::sax_parse(text.begin(), text.end(), &builder)) {
    throw BadRecord("broken JSON");
  }
  return builder.take();
}

}  // namespace riata
