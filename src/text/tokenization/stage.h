// Pre-tokenisers, the word cache and the model form a chain. Each stage hands pieces of text to
// the next as it finds them, so the words of a text are never stored.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

namespace riata::tokenization {

using Ids = std::vector<int32_t>;

class Stage {
 public:
  Stage() = default;
  Stage(const Stage&) = delete;
  Stage(Stage&&) = delete;
  Stage& operator=(const Stage&) = delete;
  Stage& operator=(Stage&&) = delete;
  virtual ~Stage() = default;

  // `piece` is not empty; `first` says that it begins the whole text.
  virtual void feed(std::string_view piece, bool first, Ids& ids) = 0;
};

using StagePtr = std::unique_ptr<Stage>;

// Remembers the ids that `next` gives for each word, in at most 24 MiB.
StagePtr make_word_cache(StagePtr next);

// What SentencePiece writes for a space.
inline constexpr std::string_view kSpaceMarker = "\u2581";

}  // namespace riata::tokenization
