// The look-up tables of the models and the trainer. They use open addressing, because a node for
// every entry would double both the time to load a vocabulary and the time to encode a new word.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace riata::tokenization {

inline constexpr uint64_t kHashMultiplier = 0x9E3779B97F4A7C15U;

// Maps a pair of non-negative numbers to a value.
template <typename Value>
class PairMap {
 public:
  [[nodiscard]] const Value* find(int32_t left, int32_t right) const {
    const Slot& slot = slots_[locate(left, right)];
    return slot.left < 0 ? nullptr : &slot.value;
  }

  // Inserts Value{} for a new pair. The reference lasts until the next call.
  Value& at(int32_t left, int32_t right) {
    reserve(size_ + 1);
    Slot& slot = slots_[locate(left, right)];
    if (slot.left < 0) {
      slot.left = left;
      slot.right = right;
      ++size_;
    }
    return slot.value;
  }

  void reserve(size_t size) {
    if (2 * size <= slots_.size()) return;
    std::vector<Slot> old(std::bit_ceil(2 * size));
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.left >= 0) slots_[locate(slot.left, slot.right)] = slot;
    }
  }

 private:
  struct Slot {
    int32_t left = -1, right = -1;
    Value value{};
  };

  [[nodiscard]] size_t locate(int32_t left, int32_t right) const {
    const uint64_t key = (static_cast<uint64_t>(left) << 23U) ^ static_cast<uint64_t>(right);
    const size_t mask = slots_.size() - 1;
    size_t at = ((key * kHashMultiplier) >> 32U) & mask;
    while (slots_[at].left >= 0 && (slots_[at].left != left || slots_[at].right != right)) {
      at = (at + 1) & mask;
    }
    return at;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(2);
  size_t size_ = 0;
};

// Numbers distinct strings from 0, in the order in which they first came.
class StringSet {
 public:
  int32_t insert(std::string_view text);
  [[nodiscard]] std::optional<int32_t> find(std::string_view text) const;
  [[nodiscard]] int32_t size() const { return static_cast<int32_t>(ends_.size() - 1); }
  // The view lasts until the next insert.
  [[nodiscard]] std::string_view operator[](int32_t number) const {
    const auto index = static_cast<size_t>(number);
    return {&bytes_[ends_[index]], ends_[index + 1] - ends_[index]};
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t number = -1;
  };
  [[nodiscard]] size_t locate(std::string_view text, uint32_t hash) const;

  std::vector<Slot> slots_ = std::vector<Slot>(2);
  std::string bytes_;
  std::vector<size_t> ends_ = {0};
};

// Tokens and their ids, which may leave gaps. A token given twice keeps its later id.
class Vocabulary {
 public:
  void add(std::string_view token, int32_t id);
  [[nodiscard]] std::optional<int32_t> find(std::string_view token) const;
  [[nodiscard]] std::optional<std::string_view> token(int32_t id) const;
  [[nodiscard]] int32_t entries() const { return entries_; }
  [[nodiscard]] int32_t id_limit() const { return static_cast<int32_t>(number_of_id_.size()); }

 private:
  StringSet tokens_;
  std::vector<int32_t> id_of_number_, number_of_id_;
  int32_t entries_ = 0;
};

// Finds the keys that a text begins with.
class Trie {
 public:
  // Bounds the steps taken from each byte of a text, and so keeps a search linear.
  static constexpr size_t kMaxKeyBytes = 2048;

  void add(std::string_view key, int32_t value);

  // Calls visit(length, value) for each key that begins `text`, shortest first.
  template <typename Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    int32_t node = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      const Edge* edge = edges_.find(node, static_cast<unsigned char>(text[at]));
      if (edge == nullptr) return;
      if (edge->value >= 0) visit(at + 1, edge->value);
      node = edge->node;
    }
  }

  struct Match {
    size_t length = 0;  // 0 if there is none
    int32_t value = -1;
  };

  [[nodiscard]] Match longest_prefix(std::string_view text) const {
    Match match;
    for_each_prefix(text, [&](size_t length, int32_t value) { match = {length, value}; });
    return match;
  }

 private:
  struct Edge {
    int32_t node = 0, value = -1;
  };
  PairMap<Edge> edges_;  // by parent node and byte
  int32_t nodes_ = 1;
};

}  // namespace riata::tokenization
