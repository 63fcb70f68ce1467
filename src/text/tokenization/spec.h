// A tokenizer's JSON files, read into one flat array: a tree of a million merges would take
// several times the memory and most of the start-up time.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace riata::tokenization {

class SpecFile;

// One value in a SpecFile, which must outlive it. A missing member reads as null, and asking for
// the wrong type throws an InputError that names the file and the value.
class Spec {
 public:
  enum class Kind : uint8_t { kNull, kBoolean, kNumber, kString, kArray, kObject };

  [[nodiscard]] bool is(Kind kind) const;
  [[nodiscard]] bool is_null() const { return is(Kind::kNull); }
  [[nodiscard]] bool has(std::string_view key) const;
  // `key` must outlive the result.
  [[nodiscard]] Spec operator[](std::string_view key) const;
  [[nodiscard]] std::string_view key() const { return key_; }
  // The elements of an array, or the members of an object.
  [[nodiscard]] std::vector<Spec> items(Kind container = Kind::kArray) const;
  // The elements of an array of two.
  [[nodiscard]] std::pair<Spec, Spec> pair() const;

  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] std::string_view text_or(std::string_view fallback) const;
  [[nodiscard]] bool flag_or(bool fallback) const;
  [[nodiscard]] double number() const;
  // A whole number from 0 to kMaxId.
  [[nodiscard]] int32_t id() const;
  // A string of exactly one character.
  [[nodiscard]] char32_t character() const;
  // The components of a (nested) "Sequence" listed under `list`, or this one, or none for null.
  [[nodiscard]] std::vector<Spec> steps(std::string_view list) const;

  [[noreturn]] void fail(std::string_view problem) const;
  // For a component whose "type" isn't among the `supported` ones.
  [[noreturn]] void refuse(std::string_view component, std::string_view supported) const;

  static constexpr int32_t kMaxId = 1 << 22;

 private:
  friend class SpecFile;
  Spec(const SpecFile* file, uint32_t node, std::string_view key, bool missing = false)
      : file_(file), node_(node), missing_(missing), key_(key) {}
  [[nodiscard]] Spec child(uint32_t node) const;
  void require(Kind kind) const;

  const SpecFile* file_;
  uint32_t node_;  // of a missing member: its parent
  bool missing_;
  std::string_view key_;
};

class SpecFile {
 public:
  static constexpr size_t kMaxBytes = size_t{256} << 20U;

  // `json` must hold an object; `name` stands for it in messages.
  SpecFile(std::string_view json, std::string name);
  [[nodiscard]] Spec root() const { return {this, 0, ""}; }

 private:
  friend class Spec;
  class Reader;

  struct Node {
    double number;                            // or a boolean, as 0 or 1
    uint32_t key_start, key_size, text_size;  // in strings_, where the text follows the key
    uint32_t end;                             // the next node that is not inside this one
    Spec::Kind kind;
  };

  [[nodiscard]] std::string_view key_of(uint32_t node) const;
  [[nodiscard]] std::string path_of(uint32_t node) const;

  std::string name_;
  std::deque<Node> nodes_;  // parents before their children
  std::string strings_;
};

}  // namespace riata::tokenization
