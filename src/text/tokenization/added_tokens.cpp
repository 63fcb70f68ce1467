#include "text/tokenization/added_tokens.h"

#include <algorithm>
#include <utility>

#include "text/tokenization/unicode.h"
#include "text/utf8.h"

namespace riata::tokenization {

Tokenizer::Added read_added_token(const Spec& entry) {
  const bool special = entry["special"].flag_or(false);
  return {.content = std::string(entry["content"].text()),
          .special = special,
          .normalized = entry["normalized"].flag_or(!special),
          .single_word = entry["single_word"].flag_or(false),
          .lstrip = entry["lstrip"].flag_or(false),
          .rstrip = entry["rstrip"].flag_or(false)};
}

void AddedTokens::add(std::string_view content, AddedToken token) {
  if (content.empty() || trie_.longest_prefix(content).length == content.size()) return;
  trie_.add(content, static_cast<int32_t>(tokens_.size()));
  tokens_.push_back(token);
  if (!std::exchange(is_first_byte_.at(static_cast<unsigned char>(content[0])), true)) {
    first_bytes_ += content[0];
  }
  if (token.single_word && !word_character_) word_character_.emplace(R"([\w\p{Join_Control}])");
}

size_t AddedTokens::find_first_byte(std::string_view text, size_t from) const {
  if (first_bytes_.empty()) return std::string_view::npos;
  if (first_bytes_.size() == 1) return text.find(first_bytes_[0], from);  // usually '<' or '['
  while (from < text.size() && !is_first_byte_.at(static_cast<unsigned char>(text[from]))) ++from;
  return from;
}

bool AddedTokens::is_whole_word(std::string_view text, size_t begin, size_t end) const {
  const auto is_word_at = [&](size_t at) {
    return word_character_ && word_character_->find(text.substr(at, utf8_length(text[at])), 0);
  };
  if (end < text.size() && is_word_at(end)) return false;
  if (begin == 0) return true;
  previous_code_point(text, begin);
  return !is_word_at(begin);
}

bool AddedTokens::find_next(std::string_view text, Match& match) const {
  for (size_t begin = find_first_byte(text, match.resume); begin < text.size();) {
    const Trie::Match found = trie_.longest_prefix(text.substr(begin));
    size_t end = begin + std::max<size_t>(found.length, 1);
    const AddedToken* token =
        found.length > 0 ? &tokens_[static_cast<size_t>(found.value)] : nullptr;
    if (token == nullptr || (token->single_word && !is_whole_word(text, begin, end))) {
      begin = find_first_byte(text, end);
      continue;
    }
    match.resume = end;
    if (token->lstrip) {
      const size_t gap = std::max(begin, match.end) - match.end;
      begin = match.end + trim_end(text.substr(match.end, gap)).size();
    }
    if (token->rstrip) end = text.size() - trim_start(text.substr(std::max(end, match.end))).size();
    match.begin = begin;
    match.end = end;
    match.id = token->id;
    return true;
  }
  return false;
}

}  // namespace riata::tokenization
