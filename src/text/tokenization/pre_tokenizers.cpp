#include "text/tokenization/pre_tokenizers.h"

#include <ranges>

#include "text/tokenization/byte_level.h"
#include "text/tokenization/pattern.h"
#include "text/tokenization/unicode.h"
#include "text/tokenization/word_scanner.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

// What becomes of the delimiters.
enum class Behavior : uint8_t { kRemoved, kIsolated, kWithPrevious, kWithNext, kContiguous };

Behavior behavior_of(const Spec& step) {
  const std::string_view name = step["behavior"].text_or("Isolated");
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kWithPrevious;
  if (name == "MergedWithNext") return Behavior::kWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  step["behavior"].fail("is \"" + std::string(name) + "\", which is not supported");
}

// Is told the spans of a piece in order, each a delimiter or not, and feeds on the words.
class Cutter {
 public:
  Cutter(Behavior behavior, std::string_view piece, bool first, Stage& next, Ids& ids)
      : behavior_(behavior), piece_(piece), first_(first), next_(&next), ids_(&ids) {}

  [[nodiscard]] size_t position() const { return end_; }

  void add_span(size_t end, bool delimiter) {
    if (!joins_word(delimiter)) finish_word();
    end_ = end;
    if (delimiter && behavior_ == Behavior::kRemoved) begin_ = end;
    after_delimiter_ = delimiter;
  }

  void finish_word() {
    if (end_ > begin_) {
      next_->feed({&piece_[begin_], end_ - begin_}, first_ && begin_ == 0, *ids_);
    }
    begin_ = end_;
  }

 private:
  [[nodiscard]] bool joins_word(bool delimiter) const {
    if (behavior_ == Behavior::kWithPrevious) return delimiter && !after_delimiter_;
    if (behavior_ == Behavior::kWithNext) return !delimiter && after_delimiter_;
    return behavior_ == Behavior::kContiguous && delimiter == after_delimiter_;
  }

  Behavior behavior_;
  std::string_view piece_;
  bool first_;
  Stage* next_;
  Ids* ids_;
  size_t begin_ = 0, end_ = 0;
  bool after_delimiter_ = false;
};

template <typename Feed>
class FunctionStage final : public Stage {
 public:
  FunctionStage(StagePtr next, Feed feed) : next_(std::move(next)), feed_(std::move(feed)) {}
  void feed(std::string_view piece, bool first, Ids& ids) override {
    feed_(piece, first, *next_, ids);
  }

 private:
  StagePtr next_;
  Feed feed_;
};

// Grows from the model towards the text.
class Chain {
 public:
  explicit Chain(StagePtr model) : head_(std::move(model)) {}

  // Puts feed(piece, first, next, ids) in front.
  template <typename Feed>
  void push(Feed feed) {
    add_cache();
    head_ = std::make_unique<FunctionStage<Feed>>(std::move(head_), std::move(feed));
  }

  // Goes behind the cache if it can, and then runs only for words that are new.
  void push_byte_spelling() {
    auto spell = [text = std::string()](std::string_view piece, bool first, Stage& next,
                                        Ids& ids) mutable {
      text.clear();
      append_byte_characters(piece, text);
      next.feed(text, first, ids);
    };
    head_ = std::make_unique<FunctionStage<decltype(spell)>>(std::move(head_), std::move(spell));
  }

  StagePtr finish() {
    add_cache();
    return std::move(head_);
  }

 private:
  void add_cache() {
    if (!cached_) head_ = make_word_cache(std::move(head_));
    cached_ = true;
  }

  StagePtr head_;
  bool cached_ = false;
};

template <typename IsDelimiter>
void split_on_characters(Chain& chain, Behavior behavior, IsDelimiter is_delimiter) {
  std::array<bool, 0x80> ascii_delimiters{};
  for (char32_t c = 0; c < 0x80; ++c) ascii_delimiters.at(c) = is_delimiter(c);
  chain.push([=](std::string_view piece, bool first, Stage& next, Ids& ids) {
    Cutter cutter(behavior, piece, first, next, ids);
    for (size_t at = 0; at < piece.size();) {
      const size_t begin = at;
      const char32_t c = next_code_point(piece, at);
      if (!(c < 0x80 ? ascii_delimiters.at(c) : is_delimiter(c))) continue;
      if (begin > cutter.position()) cutter.add_span(begin, false);
      cutter.add_span(at, true);
    }
    if (piece.size() > cutter.position()) cutter.add_span(piece.size(), false);
    cutter.finish_word();
  });
}

void split_on_pattern(Chain& chain, Behavior behavior, const Pattern& pattern, bool invert) {
  chain.push([=](std::string_view piece, bool first, Stage& next, Ids& ids) {
    Cutter cutter(behavior, piece, first, next, ids);
    pattern.for_each_match(piece, [&](Pattern::Match match) {
      if (match.begin > cutter.position()) cutter.add_span(match.begin, invert);
      cutter.add_span(match.end, !invert);
    });
    if (piece.size() > cutter.position()) cutter.add_span(piece.size(), invert);
    cutter.finish_word();
  });
}

template <typename Scanner>
void split_with_scanner(Chain& chain) {
  chain.push([scanner = WordScanner<Scanner>()](std::string_view piece, bool first, Stage& next,
                                                Ids& ids) {
    scanner.for_each_word(
        piece, [&](std::string_view word) { next.feed(word, std::exchange(first, false), ids); });
  });
}

void add_split(Chain& chain, const Spec& step) {
  const Behavior behavior = behavior_of(step);
  const std::string_view regex =
      behavior == Behavior::kIsolated ? step["pattern"]["Regex"].text_or("") : "";
  if (regex == Gpt4Scanner<3>::kRegex) {
    split_with_scanner<Gpt4Scanner<3>>(chain);
  } else if (regex == Gpt4Scanner<1>::kRegex) {
    split_with_scanner<Gpt4Scanner<1>>(chain);
  } else {
    split_on_pattern(chain, behavior, Pattern(step["pattern"]), step["invert"].flag_or(false));
  }
}

void add_byte_level(Chain& chain, const Spec& step) {
  chain.push_byte_spelling();
  if (step["use_regex"].flag_or(true)) split_with_scanner<Gpt2Scanner>(chain);
  if (!step["add_prefix_space"].flag_or(true)) return;
  chain.push(
      [text = std::string()](std::string_view piece, bool first, Stage& next, Ids& ids) mutable {
        next.feed(piece[0] == ' ' ? piece : text.assign(" ").append(piece), first, ids);
      });
}

// Feeds on the piece cut before each marker, or only before the first of each run of them.
void cut_before_markers(Chain& chain, std::string_view marker, bool keep_runs) {
  chain.push([keep_runs, marker = std::string(marker)](std::string_view piece, bool first,
                                                       Stage& next, Ids& ids) {
    size_t begin = 0;
    for (size_t at = piece.find(marker, 1); at != std::string_view::npos;
         at = piece.find(marker, at + marker.size())) {
      if (keep_runs && piece.substr(0, at).ends_with(marker)) continue;
      next.feed(piece.substr(begin, at - begin), first && begin == 0, ids);
      begin = at;
    }
    next.feed(piece.substr(begin), first && begin == 0, ids);
  });
}

void add_metaspace(Chain& chain, const Spec& step) {
  std::string marker;
  append_utf8(step["replacement"].character(), marker);
  if (step["split"].flag_or(true)) cut_before_markers(chain, marker, /*keep_runs=*/false);
  chain.push([marker, scheme = prepend_scheme(step), text = std::string()](
                 std::string_view piece, bool first, Stage& next, Ids& ids) mutable {
    const bool wanted = scheme == Prepend::kAlways || (scheme == Prepend::kFirst && first);
    text.clear();
    if (wanted && piece[0] != ' ' && !piece.starts_with(marker)) text = marker;
    for (size_t at = piece.find(' '); at != std::string_view::npos; at = piece.find(' ')) {
      text.append(piece.substr(0, at)).append(marker);
      piece.remove_prefix(at + 1);
    }
    next.feed(text.append(piece), first, ids);
  });
}

void add_step(Chain& chain, const Spec& step) {
  const std::string_view type = step["type"].text();
  if (type == "ByteLevel") {
    add_byte_level(chain, step);
  } else if (type == "Split") {
    add_split(chain, step);
  } else if (type == "Metaspace") {
    add_metaspace(chain, step);
  } else if (type == "BertPreTokenizer") {
    split_on_characters(chain, Behavior::kIsolated, is_punctuation);
    split_on_characters(chain, Behavior::kRemoved, is_whitespace);
  } else if (type == "WhitespaceSplit") {
    split_on_characters(chain, Behavior::kRemoved, is_whitespace);
  } else if (type == "Whitespace") {
    const Pattern words(R"([\w\p{Join_Control}]+|[^\w\p{Join_Control}\s]+)");
    split_on_pattern(chain, Behavior::kRemoved, words, /*invert=*/true);
  } else if (type == "Punctuation") {
    split_on_characters(chain, behavior_of(step), is_punctuation);
  } else if (type == "Digits") {
    const bool each = step["individual_digits"].flag_or(false);
    split_on_characters(chain, each ? Behavior::kIsolated : Behavior::kContiguous, is_number);
  } else if (type == "CharDelimiterSplit") {
    const char32_t delimiter = step["delimiter"].character();
    split_on_characters(chain, Behavior::kRemoved, [=](char32_t c) { return c == delimiter; });
  } else {
    step.refuse("pre-tokeniser",
                "BertPreTokenizer, ByteLevel, CharDelimiterSplit, Digits, Metaspace, Punctuation, "
                "Split, Whitespace, WhitespaceSplit");
  }
}

}  // namespace

Prepend prepend_scheme(const Spec& metaspace) {
  if (!metaspace["add_prefix_space"].flag_or(true)) return Prepend::kNever;
  const std::string_view name = metaspace["prepend_scheme"].text_or("always");
  if (name == "always") return Prepend::kAlways;
  if (name == "first") return Prepend::kFirst;
  if (name == "never") return Prepend::kNever;
  metaspace["prepend_scheme"].fail("must be always, first or never");
}

StagePtr make_chain(const Spec& pre_tokenizer, Model model) {
  Chain chain(std::move(model.stage));
  if (model.words_start_at_markers) cut_before_markers(chain, kSpaceMarker, /*keep_runs=*/true);
  const std::vector<Spec> steps = pre_tokenizer.steps("pretokenizers");
  int byte_levels = 0;
  for (const Spec& step : std::views::reverse(steps)) {
    // Each would double the size of the text.
    if (step["type"].text() == "ByteLevel" && ++byte_levels > 1) {
      pre_tokenizer.fail("has ByteLevel twice, which is not supported");
    }
    add_step(chain, step);
  }
  return chain.finish();
}

}  // namespace riata::tokenization
