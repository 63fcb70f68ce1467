// A record's field, or a value in a chat template: JSON's kinds, immutable and cheap to copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"

namespace riata {

// A fault of one record, after which the next can still be read.
class BadRecord : public InputError {
 public:
  using InputError::InputError;

  // The same fault, known to lie `offset` bytes into the record.
  [[nodiscard]] BadRecord at(size_t offset) const {
    BadRecord placed = *this;
    placed.offset_ = offset;
    return placed;
  }
  [[nodiscard]] size_t offset() const { return offset_; }

 private:
  size_t offset_ = 0;
};

constexpr int kMaxNesting = 64;

class Datum {
 public:
  enum class Kind { kUndefined, kNull, kBool, kInteger, kFloat, kString, kList, kObject, kOpaque };
  // What a list or a string would be in Python. Markup escapes what is added to it as HTML.
  enum class Flavor : uint8_t { kPlain, kTuple, kIterator, kMarkup };

  Datum() = default;
  static Datum null() { return {Kind::kNull, {}}; }
  static Datum boolean(bool value) { return {Kind::kBool, int64_t{value ? 1 : 0}}; }
  static Datum integer(int64_t value) { return {Kind::kInteger, value}; }
  static Datum floating(double value) { return {Kind::kFloat, value}; }
  static Datum string(std::string value, Flavor flavor = Flavor::kPlain);
  // These two throw BadRecord beyond kMaxNesting.
  static Datum list(std::vector<Datum> items, Flavor flavor = Flavor::kPlain);
  static Datum object(std::vector<std::string> keys, std::vector<Datum> items);
  // Something of a template's own, such as a macro, by a number.
  static Datum opaque(int64_t number) { return {Kind::kOpaque, number}; }

  [[nodiscard]] Flavor flavor() const { return flavor_; }
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_defined() const { return kind_ != Kind::kUndefined; }
  [[nodiscard]] bool is_null() const { return kind_ == Kind::kNull; }
  [[nodiscard]] bool is_integer() const { return kind_ == Kind::kInteger; }
  [[nodiscard]] bool is_whole() const { return is_integer() || kind_ == Kind::kBool; }
  [[nodiscard]] bool is_number() const { return is_whole() || kind_ == Kind::kFloat; }
  [[nodiscard]] bool is_string() const { return kind_ == Kind::kString; }
  [[nodiscard]] bool is_list() const { return kind_ == Kind::kList; }
  [[nodiscard]] bool is_object() const { return kind_ == Kind::kObject; }

  // Each gives zero or nothing for a value of another kind. A bool counts as an integer, an
  // integer as a float, and an object's items are the values of its keys.
  [[nodiscard]] int64_t as_integer() const;
  [[nodiscard]] double as_float() const;
  [[nodiscard]] std::string_view as_string() const;
  [[nodiscard]] std::span<const Datum> items() const;
  [[nodiscard]] std::span<const std::string> keys() const;

  // An object's member; undefined if there is none.
  [[nodiscard]] const Datum& operator[](std::string_view key) const;
  // The same, but a key in another letter case or with spaces around it will also do.
  [[nodiscard]] const Datum& field(std::string_view name) const;

  // Roughly the bytes that it takes to write the value out.
  [[nodiscard]] size_t weight() const;
  // The same for all copies of one list or object.
  [[nodiscard]] const void* identity() const { return container(); }

  bool operator==(const Datum& other) const;

 private:
  struct Container;
  using Payload = std::variant<std::monostate, int64_t, double, std::shared_ptr<const std::string>,
                               std::shared_ptr<const Container>>;

  Datum(Kind kind, Payload payload) : kind_(kind), payload_(std::move(payload)) {}
  static Datum contain(Kind kind, std::vector<std::string> keys, std::vector<Datum> items);
  [[nodiscard]] const Container* container() const;

  Kind kind_ = Kind::kUndefined;
  Flavor flavor_ = Flavor::kPlain;
  Payload payload_;
};

// Throws BadRecord for anything but one JSON value. Python's NaN and Infinity are null, and so are
// the outermost object's members that aren't `wanted`, which take no memory.
using KeyFilter = std::function<bool(std::string_view)>;
Datum from_json(std::string_view text, const KeyFilter& wanted = {});

// A template's dictionary may have keys that aren't strings. These stand for them.
std::string key_for(const Datum& value);
Datum value_of_key(std::string_view key);

// The arguments of Python's json.dumps.
struct JsonStyle {
  bool is_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
};
std::string to_json(const Datum& value, const JsonStyle& style = {});
// As Python's str(value).
std::string to_text(const Datum& value);
// "a string", "a list" and so on, for messages.
std::string_view describe(const Datum& value);
// An object's first keys in quotes, for messages.
std::string list_keys(const Datum& object);

// Without ASCII white space at either end.
std::string_view trim(std::string_view text);
// Whether two names differ only in ASCII letter case and white space at their ends.
bool same_name(std::string_view a, std::string_view b);

}  // namespace riata
