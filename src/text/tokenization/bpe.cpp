// Byte-pair encoding: join the neighbours whose merge was learnt earliest, until none is left.
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <queue>
#include <span>

#include "base/error.h"
#include "text/tokenization/models.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

// Up to this many symbols, looking through all pairs is quicker than keeping a heap.
constexpr size_t kShortWord = 48;

struct Merge {
  static constexpr uint32_t kNone = UINT32_MAX;
  uint32_t rank = kNone;
  int32_t id = -1;
};

// Newer files write a merge as ["a", "b"], and older ones as "a b".
std::pair<std::string_view, std::string_view> sides_of(const Spec& merge) {
  if (!merge.is(Spec::Kind::kString)) {
    const auto [left, right] = merge.pair();
    return {left.text(), right.text()};
  }
  const std::string_view text = merge.text();
  const size_t space = text.find(' ');
  if (space == std::string_view::npos) merge.fail("must be two tokens with a space between them");
  return {text.substr(0, space), text.substr(space + 1)};
}

class Bpe final : public Stage {
 public:
  Bpe(const Spec& model, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary),
        bytes_(model, vocabulary),
        prefix_(model["continuing_subword_prefix"].text_or("")),
        suffix_(model["end_of_word_suffix"].text_or("")),
        has_unknown_(!model["unk_token"].is_null()),
        fuse_unknown_(model["fuse_unk"].flag_or(false)),
        whole_words_first_(model["ignore_merges"].flag_or(false)) {
    if (const Spec dropout = model["dropout"]; !dropout.is_null() && dropout.number() != 0) {
      dropout.fail("is not supported, since it makes the ids random; set it to null");
    }
    if (has_unknown_) unknown_ = vocabulary.find(model["unk_token"].text());
    for (char32_t c = 0; c < common_characters_.size(); ++c) {
      text_.clear();
      append_utf8(c, text_);
      common_characters_.at(c) = vocabulary.find(text_);
    }
    words_start_at_markers_ = plain() && !whole_words_first_ && vocabulary.find(kSpaceMarker);
    read_merges(model["merges"].items());
  }

  [[nodiscard]] bool words_start_at_markers() const { return words_start_at_markers_; }

  void feed(std::string_view word, bool /*first*/, Ids& ids) override {
    if (const auto id = whole_words_first_ ? vocabulary_->find(word) : std::nullopt) {
      ids.push_back(*id);
      return;
    }
    const size_t start = ids.size();
    append_characters(word, ids);
    const std::span<int32_t> symbols = std::span(ids).subspan(start);
    if (symbols.size() < 2) return;
    ids.resize(start + (symbols.size() <= kShortWord ? merge_short(symbols) : merge_long(symbols)));
  }

 private:
  [[nodiscard]] bool plain() const { return prefix_.empty() && suffix_.empty(); }

  void read_merges(const std::vector<Spec>& merges) {
    merges_.reserve(merges.size());
    uint32_t rank = 0;
    for (const Spec& merge : merges) {
      if (merge.is(Spec::Kind::kString) && merge.text().starts_with("#version")) continue;
      const auto id_of = [&](std::string_view token) {
        const auto id = vocabulary_->find(token);
        if (!id) merge.fail(fmt::format("needs \"{}\", which is not in the vocabulary", token));
        return *id;
      };
      const auto [left, right] = sides_of(merge);
      text_.assign(left).append(right.substr(std::min(prefix_.size(), right.size())));
      merges_.at(id_of(left), id_of(right)) = {.rank = rank++, .id = id_of(text_)};
      if (right.starts_with(kSpaceMarker) && !left.ends_with(kSpaceMarker)) {
        words_start_at_markers_ = false;
      }
    }
  }

  void append_characters(std::string_view word, Ids& ids) {
    bool unknown_pending = false;
    const auto flush_unknown = [&] {
      if (!std::exchange(unknown_pending, false)) return;
      if (!unknown_) throw InputError("the tokenizer's unk_token is not in its vocabulary");
      ids.push_back(*unknown_);
    };
    for (size_t at = 0; at < word.size();) {
      const size_t begin = at;
      const char32_t c = next_code_point(word, at);
      std::string_view token = word.substr(begin, at - begin);
      if (!plain()) {
        token = text_.assign(begin > 0 ? prefix_ : "")
                    .append(token)
                    .append(at == word.size() ? suffix_ : "");
      }
      const bool common = plain() && c < common_characters_.size();
      if (const auto id = common ? common_characters_.at(c) : vocabulary_->find(token)) {
        flush_unknown();
        ids.push_back(*id);
      } else if (!bytes_.spell(token, ids) && has_unknown_) {
        if (!fuse_unknown_) flush_unknown();
        unknown_pending = true;
      }
    }
    flush_unknown();
  }

  [[nodiscard]] Merge merge_of(int32_t left, int32_t right) const {
    const Merge* merge = merges_.find(left, right);
    return merge != nullptr ? *merge : Merge{};
  }

  // Both merge in place, and return how many symbols are left.
  size_t merge_short(std::span<int32_t> symbols) {
    const std::span<Merge> pairs = short_pairs_;  // pairs[i] joins symbols i and i + 1
    size_t size = symbols.size();
    for (size_t i = 0; i + 1 < size; ++i) pairs[i] = merge_of(symbols[i], symbols[i + 1]);
    while (size > 1) {
      uint64_t lowest = UINT64_MAX;  // rank, then position: a minimum without branches
      for (size_t i = 0; i + 1 < size; ++i) {
        lowest = std::min(lowest, (uint64_t{pairs[i].rank} << 32U) | i);
      }
      const size_t at = static_cast<uint32_t>(lowest);
      if (pairs[at].rank == Merge::kNone) break;
      symbols[at] = pairs[at].id;
      --size;
      for (size_t i = at + 1; i < size; ++i) {
        symbols[i] = symbols[i + 1];
        pairs[i] = pairs[i + 1];
      }
      if (at > 0) pairs[at - 1] = merge_of(symbols[at - 1], symbols[at]);
      if (at + 1 < size) pairs[at] = merge_of(symbols[at], symbols[at + 1]);
    }
    return size;
  }

  [[nodiscard]] size_t merge_long(std::span<int32_t> symbols) const {
    // A merged symbol keeps its left end's place. The places that it swallowed are negative, and
    // the last of them, like its own entry in `widths`, gives its width.
    const size_t size = symbols.size();
    std::vector<uint32_t> widths(size, 1);
    std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;  // rank, position
    const auto merge_at = [&](size_t at) {
      const size_t next = at + widths[at];
      return symbols[at] >= 0 && next < size ? merge_of(symbols[at], symbols[next]) : Merge{};
    };
    const auto offer = [&](size_t at) {
      const uint32_t rank = merge_at(at).rank;
      if (rank != Merge::kNone) queue.push((uint64_t{rank} << 32U) | at);
    };
    for (size_t at = 0; at < size; ++at) offer(at);
    while (!queue.empty()) {
      const size_t at = static_cast<uint32_t>(queue.top());
      const Merge merge = merge_at(at);
      const bool stale = merge.rank != queue.top() >> 32U;
      queue.pop();
      if (stale) continue;
      const size_t right = at + widths[at];
      symbols[at] = merge.id;
      symbols[right] = -1;
      widths[at] += widths[right];
      widths[at + widths[at] - 1] = widths[at];
      if (at > 0) offer(at - widths[at - 1]);
      offer(at);
    }
    return size - std::ranges::remove(symbols, -1).size();
  }

  const Vocabulary* vocabulary_;
  ByteFallback bytes_;
  std::string prefix_, suffix_;
  bool has_unknown_, fuse_unknown_, whole_words_first_;
  bool words_start_at_markers_ = false;
  std::optional<int32_t> unknown_;
  std::array<std::optional<int32_t>, 512> common_characters_;  // covers the byte-level alphabet
  PairMap<Merge> merges_;
  std::string text_;
  std::array<Merge, kShortWord> short_pairs_;
};

}  // namespace

Model make_bpe(const Spec& model, Vocabulary& vocabulary) {
  auto bpe = std::make_unique<Bpe>(model, vocabulary);
  const bool words_start_at_markers = bpe->words_start_at_markers();
  return {.stage = std::move(bpe), .words_start_at_markers = words_start_at_markers};
}

}  // namespace riata::tokenization
