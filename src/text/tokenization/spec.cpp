#include "text/tokenization/spec.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxSteps = 32;

// `tokenizers` divides the digits by a power of ten, which for a quarter of T5's scores is one bit
// off the nearest double. That bit decides between Unigram splits that would otherwise tie.
double parse_like_tokenizers(std::string_view literal, double nearest) {
  const size_t point = literal.find('.');
  if (point == std::string_view::npos || literal.find_first_of("eE") != std::string_view::npos) {
    return nearest;
  }
  uint64_t digits = 0;
  for (const char digit : literal) {
    if (digit == '-' || digit == '.') continue;
    if (digits >= UINT64_MAX / 10) return nearest;
    digits = (digits * 10) + static_cast<uint64_t>(digit - '0');
  }
  const auto decimals = static_cast<double>(literal.size() - point - 1);
  return std::copysign(static_cast<double>(digits) / std::pow(10.0, decimals), nearest);
}

}  // namespace

// Receives nlohmann's parser events.
class SpecFile::Reader {
 public:
  explicit Reader(SpecFile& file) : file_(&file) {}

  bool null() { return add(Spec::Kind::kNull); }
  bool boolean(bool value) { return add(Spec::Kind::kBoolean, value ? 1 : 0); }
  bool number_integer(int64_t value) {
    return add(Spec::Kind::kNumber, static_cast<double>(value));
  }
  bool number_unsigned(uint64_t value) {
    return add(Spec::Kind::kNumber, static_cast<double>(value));
  }
  bool number_float(double value, const std::string& literal) {
    return add(Spec::Kind::kNumber, parse_like_tokenizers(literal, value));
  }
  bool string(const std::string& text) { return add(Spec::Kind::kString, 0, text); }
  bool key(const std::string& key) {
    file_->strings_ += key;
    key_size_ = static_cast<uint32_t>(key.size());
    return true;
  }
  bool start_object(size_t /*size*/) { return open(Spec::Kind::kObject); }
  bool start_array(size_t /*size*/) { return open(Spec::Kind::kArray); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  static bool binary(const nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view what = error.what();
    throw InputError("{} is not valid JSON ({}); download or save it again", file_->name_,
                     what.substr(what.find(' ') + 1, 160));
  }

 private:
  bool add(Spec::Kind kind, double number = 0, std::string_view text = {}) {
    file_->nodes_.push_back({.number = number,
                             .key_start = static_cast<uint32_t>(file_->strings_.size()) - key_size_,
                             .key_size = key_size_,
                             .text_size = static_cast<uint32_t>(text.size()),
                             .end = ++count_,
                             .kind = kind});
    file_->strings_ += text;
    key_size_ = 0;
    return true;
  }

  bool open(Spec::Kind kind) {
    if (open_.size() == kMaxDepth) {
      throw InputError("{} is nested more than {} deep", file_->name_, kMaxDepth);
    }
    open_.push_back(count_);
    return add(kind);
  }

  bool close() {
    file_->nodes_[open_.back()].end = count_;
    open_.pop_back();
    return true;
  }

  SpecFile* file_;
  std::vector<uint32_t> open_;
  uint32_t count_ = 0;
  uint32_t key_size_ = 0;
};

SpecFile::SpecFile(std::string_view json, std::string name) : name_(std::move(name)) {
  if (json.size() > kMaxBytes) {
    throw InputError("{} is over the limit of {} MiB", name_, kMaxBytes >> 20U);
  }
  Reader reader(*this);
  if (!nlohmann::json::sax_parse(json, &reader) || !root().is(Spec::Kind::kObject)) {
    throw InputError("{} does not hold a JSON object", name_);
  }
}

std::string_view SpecFile::key_of(uint32_t node) const {
  return std::string_view(strings_).substr(nodes_[node].key_start, nodes_[node].key_size);
}

std::string SpecFile::path_of(uint32_t node) const {
  std::string path;
  for (uint32_t parent = 0; parent != node;) {
    uint32_t child = parent + 1;
    size_t index = 0;
    for (; nodes_[child].end <= node; ++index) child = nodes_[child].end;
    path += nodes_[parent].kind == Spec::Kind::kArray ? fmt::format("[{}]", index)
                                                      : fmt::format(".{}", key_of(child));
    parent = child;
  }
  return path;
}

bool Spec::is(Kind kind) const {
  return kind == (missing_ ? Kind::kNull : file_->nodes_[node_].kind);
}

void Spec::require(Kind kind) const {
  static constexpr std::array kNames = {"null",     "true or false", "a number",
                                        "a string", "an array",      "an object"};
  if (is(kind)) return;
  fail(missing_ ? "is missing" : fmt::format("must be {}", kNames.at(static_cast<size_t>(kind))));
}

Spec Spec::child(uint32_t node) const { return {file_, node, file_->key_of(node)}; }

bool Spec::has(std::string_view key) const { return !(*this)[key].missing_; }

Spec Spec::operator[](std::string_view key) const {
  require(Kind::kObject);
  const auto& nodes = file_->nodes_;
  for (uint32_t node = node_ + 1; node < nodes[node_].end; node = nodes[node].end) {
    if (file_->key_of(node) == key) return child(node);
  }
  return {file_, node_, key, /*missing=*/true};
}

std::vector<Spec> Spec::items(Kind container) const {
  require(container);
  std::vector<Spec> items;
  const auto& nodes = file_->nodes_;
  for (uint32_t node = node_ + 1; node < nodes[node_].end; node = nodes[node].end) {
    items.push_back(child(node));
  }
  return items;
}

std::pair<Spec, Spec> Spec::pair() const {
  if (!is(Kind::kArray) || file_->nodes_[node_].end != node_ + 3 ||
      file_->nodes_[node_ + 1].end != node_ + 2) {
    fail("must be an array of two values");
  }
  return {child(node_ + 1), child(node_ + 2)};
}

std::string_view Spec::text() const {
  require(Kind::kString);
  const auto& node = file_->nodes_[node_];
  return std::string_view(file_->strings_).substr(node.key_start + node.key_size, node.text_size);
}

std::string_view Spec::text_or(std::string_view fallback) const {
  return is_null() ? fallback : text();
}

bool Spec::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  require(Kind::kBoolean);
  return file_->nodes_[node_].number != 0;
}

double Spec::number() const {
  require(Kind::kNumber);
  return file_->nodes_[node_].number;
}

int32_t Spec::id() const {
  const double value = number();
  if (value < 0 || value > kMaxId || value != std::floor(value)) {
    fail(fmt::format("must be a whole number from 0 to {}", kMaxId));
  }
  return static_cast<int32_t>(value);
}

char32_t Spec::character() const {
  const std::string_view value = text();
  if (value.empty() || value.size() != utf8_length(value[0])) fail("must be one character");
  size_t at = 0;
  return next_code_point(value, at);
}

std::vector<Spec> Spec::steps(std::string_view list) const {
  if (is_null()) return {};
  if ((*this)["type"].text() != "Sequence") return {*this};
  std::vector<Spec> flat;
  for (const Spec& item : (*this)[list].items()) {
    for (const Spec& step : item.steps(list)) flat.push_back(step);
    if (flat.size() > kMaxSteps) fail(fmt::format("has more than {} steps", kMaxSteps));
  }
  return flat;
}

void Spec::fail(std::string_view problem) const {
  std::string path = file_->path_of(node_);
  if (missing_) path += fmt::format(".{}", key_);
  throw InputError("{}: {} {}", file_->name_, path.empty() ? "the file" : path.substr(1), problem);
}

void Spec::refuse(std::string_view component, std::string_view supported) const {
  throw InputError("{}: the {} \"{}\" is not supported; use a tokenizer made of: {}", file_->name_,
                   component, (*this)["type"].text(), supported);
}

}  // namespace riata::tokenization
