#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "text/tokenization/stage.h"
#include "text/tokenization/tables.h"

namespace riata::tokenization {
namespace {

constexpr size_t kFirstSlots = size_t{1} << 10U;
constexpr size_t kMaxSlots = size_t{1} << 19U;
constexpr size_t kMaxSpilledIds = size_t{1} << 21U;
constexpr size_t kMaxWordBytes = 256;

template <typename Number>
uint64_t load(std::string_view word, size_t at) {
  Number number = 0;
  std::memcpy(&number, &word[at], sizeof number);
  return number;
}

// With the word's size, this is the word itself up to 16 bytes, and a 128-bit hash beyond that.
struct Key {
  uint64_t head = 0, tail = 0;
  bool operator==(const Key&) const = default;
};

Key key_of(std::string_view word) {
  const size_t size = word.size();
  if (size < 4) {
    return {.head = load<uint8_t>(word, 0) | (load<uint8_t>(word, size / 2) << 8U),
            .tail = load<uint8_t>(word, size - 1)};
  }
  if (size <= 8) return {.head = load<uint32_t>(word, 0), .tail = load<uint32_t>(word, size - 4)};
  if (size <= 16) return {.head = load<uint64_t>(word, 0), .tail = load<uint64_t>(word, size - 8)};
  const XXH128_hash_t hash = XXH3_128bits(word.data(), size);
  return {.head = hash.low64, .tail = hash.high64};
}

class WordCache final : public Stage {
 public:
  explicit WordCache(StagePtr next) : next_(std::move(next)) {}

  void feed(std::string_view word, bool first, Ids& ids) override {
    if (word.size() > kMaxWordBytes) {
      next_->feed(word, first, ids);
      return;
    }
    const Key key = key_of(word);
    const Slot& slot = locate(key, word.size());
    if (slot.size == 0) {
      const size_t start = ids.size();
      next_->feed(word, first, ids);
      remember(key, word.size(), std::span(ids).subspan(start));
    } else if (slot.count == 1) {
      ids.push_back(slot.ids[0]);
    } else {
      for (const int32_t id : ids_of(slot)) ids.push_back(id);
    }
  }

 private:
  static constexpr size_t kInlineIds = 3;

  // Half a cache line, so that nearly every word costs one memory access.
  struct alignas(32) Slot {
    Key key;
    uint16_t size = 0;  // of the word; 0 in an empty slot
    uint16_t count = 0;
    std::array<int32_t, kInlineIds> ids{};  // or, for more than fit, their start in spilled_
  };

  Slot& locate(Key key, size_t size) {
    const size_t mask = slots_.size() - 1;
    const uint64_t mixed = ((key.head + size) * kHashMultiplier) ^ key.tail;
    size_t at = (((mixed ^ (mixed >> 32U)) * kHashMultiplier) >> 40U) & mask;
    while (slots_[at].size != 0 && (slots_[at].key != key || slots_[at].size != size)) {
      at = (at + 1) & mask;
    }
    return slots_[at];
  }

  [[nodiscard]] std::span<const int32_t> ids_of(const Slot& slot) const {
    if (slot.count <= kInlineIds) return std::span(slot.ids).first(slot.count);
    return std::span(spilled_).subspan(static_cast<size_t>(slot.ids[0]), slot.count);
  }

  void remember(Key key, size_t size, std::span<const int32_t> ids) {
    if (ids.size() > kMaxWordBytes) return;
    if (2 * words_ == kMaxSlots || spilled_.size() + ids.size() > kMaxSpilledIds) forget();
    if (2 * words_ == slots_.size()) grow();
    Slot& slot = locate(key, size);
    slot = {.key = key,
            .size = static_cast<uint16_t>(size),
            .count = static_cast<uint16_t>(ids.size())};
    ++words_;
    if (ids.size() <= kInlineIds) {
      std::ranges::copy(ids, slot.ids.begin());
    } else {
      slot.ids[0] = static_cast<int32_t>(spilled_.size());
      spilled_.insert(spilled_.end(), ids.begin(), ids.end());
    }
  }

  void grow() {
    std::vector<Slot> old(std::min(8 * slots_.size(), kMaxSlots));
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.size != 0) locate(slot.key, slot.size) = slot;
    }
  }

  // The common words are back within a few thousand misses, so nothing cleverer pays.
  void forget() {
    std::ranges::fill(slots_, Slot{});
    spilled_.clear();
    words_ = 0;
  }

  StagePtr next_;
  std::vector<Slot> slots_ = std::vector<Slot>(kFirstSlots);
  Ids spilled_;
  size_t words_ = 0;
};

}  // namespace

StagePtr make_word_cache(StagePtr next) { return std::make_unique<WordCache>(std::move(next)); }

}  // namespace riata::tokenization
