#include "text/tokenization/tables.h"

#include <xxhash.h>

#include "base/error.h"

namespace riata::tokenization {
namespace {

uint32_t hash_of(std::string_view text) {
  return static_cast<uint32_t>(XXH3_64bits(text.data(), text.size()));
}

}  // namespace

size_t StringSet::locate(std::string_view text, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  size_t at = hash & mask;
  while (slots_[at].number >= 0 &&
         (slots_[at].hash != hash || (*this)[slots_[at].number] != text)) {
    at = (at + 1) & mask;
  }
  return at;
}

int32_t StringSet::insert(std::string_view text) {
  if (2 * ends_.size() > slots_.size()) {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.number >= 0) slots_[locate((*this)[slot.number], slot.hash)] = slot;
    }
  }
  const uint32_t hash = hash_of(text);
  Slot& slot = slots_[locate(text, hash)];
  if (slot.number < 0) {
    slot = {.hash = hash, .number = size()};
    bytes_ += text;
    ends_.push_back(bytes_.size());
  }
  return slot.number;
}

std::optional<int32_t> StringSet::find(std::string_view text) const {
  const int32_t number = slots_[locate(text, hash_of(text))].number;
  return number < 0 ? std::nullopt : std::optional(number);
}

void Vocabulary::add(std::string_view token, int32_t id) {
  ++entries_;
  const int32_t number = tokens_.insert(token);
  id_of_number_.resize(static_cast<size_t>(tokens_.size()));
  id_of_number_[static_cast<size_t>(number)] = id;
  if (id >= id_limit()) number_of_id_.resize(static_cast<size_t>(id) + 1, -1);
  number_of_id_[static_cast<size_t>(id)] = number;
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const auto number = tokens_.find(token);
  return number ? std::optional(id_of_number_[static_cast<size_t>(*number)]) : std::nullopt;
}

std::optional<std::string_view> Vocabulary::token(int32_t id) const {
  if (id < 0 || id >= id_limit()) return std::nullopt;
  const int32_t number = number_of_id_[static_cast<size_t>(id)];
  return number < 0 ? std::nullopt : std::optional(tokens_[number]);
}

void Trie::add(std::string_view key, int32_t value) {
  if (key.size() > kMaxKeyBytes) {
    throw InputError("the tokenizer's token \"{:.20}...\" is over the limit of {} bytes", key,
                     kMaxKeyBytes);
  }
  int32_t node = 0;
  for (size_t at = 0; at < key.size(); ++at) {
    Edge& edge = edges_.at(node, static_cast<unsigned char>(key[at]));
    if (edge.node == 0) edge.node = nodes_++;
    if (at + 1 == key.size()) edge.value = value;
    node = edge.node;
  }
}

}  // namespace riata::tokenization
