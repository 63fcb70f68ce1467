// Finds parts of a text among its tokens, and shortens them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/templates/field_template.h"
#include "text/tokenizer.h"

namespace riata {

// Tells which token a byte of a text falls in, by encoding the text up to there and comparing.
class TokenLocator {
 public:
  // `ids` are those of `text`, without the prefix and suffix.
  TokenLocator(const Tokenizer& tokenizer, std::string_view text, std::span<const int32_t> ids)
      : tokenizer_(tokenizer), text_(text), ids_(ids) {}

  // The number of tokens that end at or before `byte`. Fastest with rising offsets.
  size_t tokens_before(size_t byte);
  // A token that lies across an edge of `bytes` goes with what follows the edge.
  Range locate(Range bytes);
  // Whether the byte that was last asked for has part of its token before it.
  [[nodiscard]] bool was_inside_token() const { return was_inside_token_; }

 private:
  // Encodes a range of the text into part_, and returns how many of its ids agree with the whole
  // text's from `first_token`.
  size_t count_agreeing(Range bytes, size_t first_token);

  const Tokenizer& tokenizer_;
  std::string_view text_;
  std::span<const int32_t> ids_;
  std::vector<int32_t> part_;
  // The last place that was found to lie between two tokens.
  size_t known_byte_ = 0;
  size_t known_token_ = 0;
  bool was_inside_token_ = false;
};

// Takes `excess` off `lengths`, always from the longest. False if they don't hold that much.
bool shorten_longest(std::span<size_t> lengths, size_t excess);

// Drops the end of each of `fields`, which are in order, so that `kept` of its ids are left.
void cut_fields(std::vector<int32_t>& ids, std::span<const Range> fields,
                std::span<const size_t> kept);

}  // namespace riata
