#include "data/token_spans.h"

#include <algorithm>
#include <numeric>

namespace riata {

size_t TokenLocator::count_agreeing(Range bytes, size_t first_token) {
  part_.clear();
  tokenizer_.encode(text_.substr(bytes.begin, bytes.size()), SpecialTokens::kWithout, part_);
  return std::ranges::mismatch(part_, ids_.subspan(first_token)).in1 - part_.begin();
}

size_t TokenLocator::tokens_before(size_t byte) {
  was_inside_token_ = false;
  if (byte >= text_.size()) return ids_.size();
  // Most tokenizers can start afresh between two tokens; one that adds a leading space can't.
  size_t first = known_token_;
  size_t agreeing = byte >= known_byte_ ? count_agreeing({known_byte_, byte}, first) : 0;
  if (byte < known_byte_ || (known_byte_ > 0 && agreeing < part_.size())) {
    first = 0;
    agreeing = count_agreeing({0, byte}, first);
  }
  if (agreeing == part_.size()) {
    known_byte_ = byte;
    return known_token_ = first + agreeing;
  }
  // The last few tokens can differ because text follows: GPT-2 has one token for "\n\n" at the end
  // of a text, and two before a word. Those that spell the same bytes still lie before `byte`.
  constexpr size_t kReach = 64;
  const std::string rest =
      tokenizer_.decode(std::span(part_).subspan(agreeing), SpecialTokens::kWith);
  const auto following = ids_.subspan(first + agreeing);
  size_t count = 0;
  while (count < std::min(following.size(), kReach) && !rest.empty() &&
         rest.starts_with(tokenizer_.decode(following.first(count + 1), SpecialTokens::kWith))) {
    ++count;
  }
  was_inside_token_ = count < following.size() &&
                      rest != tokenizer_.decode(following.first(count), SpecialTokens::kWith);
  return first + agreeing + count;
}

Range TokenLocator::locate(Range bytes) {
  const size_t begin = tokens_before(bytes.begin);
  return {begin, bytes.size() == 0 ? begin : std::max(begin, tokens_before(bytes.end))};
}

bool shorten_longest(std::span<size_t> lengths, size_t excess) {
  const auto cut_by = [&](size_t cap) {
    return std::accumulate(
        lengths.begin(), lengths.end(), size_t{0},
        [&](size_t sum, size_t length) { return sum + length - std::min(length, cap); });
  };
  if (excess == 0) return true;
  if (cut_by(0) < excess) return false;
  // The lowest cap that doesn't take too much; what is still over comes off the first fields.
  size_t low = 0;
  size_t high = std::ranges::max(lengths);
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (cut_by(middle) <= excess) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  excess -= cut_by(low);
  for (size_t& length : lengths) {
    length = std::min(length, low);
    if (length == low && excess > 0) {
      --length;
      --excess;
    }
  }
  return true;
}

void cut_fields(std::vector<int32_t>& ids, std::span<const Range> fields,
                std::span<const size_t> kept) {
  for (size_t i = fields.size(); i-- > 0;) {
    ids.erase(ids.begin() + static_cast<ptrdiff_t>(fields[i].begin + kept[i]),
              ids.begin() + static_cast<ptrdiff_t>(fields[i].end));
  }
}

}  // namespace riata
