// Tokens such as <|endoftext|>, which are cut out of a text before the model sees it.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "text/tokenization/pattern.h"
#include "text/tokenization/spec.h"
#include "text/tokenization/tables.h"
#include "text/tokenizer.h"

namespace riata::tokenization {

struct AddedToken {
  int32_t id = 0;
  bool single_word = false;  // not next to a letter or digit
  bool lstrip = false;       // takes the spaces before it
  bool rstrip = false;       // takes the spaces after it
};

// From an entry of tokenizer.json or of tokenizer_config.json. Its id is left out.
Tokenizer::Added read_added_token(const Spec& entry);

class AddedTokens {
 public:
  void add(std::string_view content, AddedToken token);

  // Calls on_text(text, is_at_start) and on_token(id) for the parts of `text`, in order.
  template <typename OnText, typename OnToken>
  void split(std::string_view text, OnText on_text, OnToken on_token) const {
    Match match;
    size_t done = 0;
    while (find_next(text, match)) {
      if (match.begin > done) on_text(text.substr(done, match.begin - done), done == 0);
      if (match.end > match.begin) on_token(match.id);
      done = match.end;
    }
    if (done < text.size()) on_text(text.substr(done), done == 0);
  }

 private:
  struct Match {
    size_t begin = 0, end = 0;  // with the spaces that it takes
    size_t resume = 0;          // the end of the token itself
    int32_t id = -1;
  };

  // Replaces `match` with the leftmost, longest one after it.
  bool find_next(std::string_view text, Match& match) const;
  [[nodiscard]] size_t find_first_byte(std::string_view text, size_t from) const;
  [[nodiscard]] bool is_whole_word(std::string_view text, size_t begin, size_t end) const;

  Trie trie_;  // to places in tokens_
  std::vector<AddedToken> tokens_;
  std::string first_bytes_;
  std::array<bool, 256> is_first_byte_{};
  std::optional<Pattern> word_character_;
};

}  // namespace riata::tokenization
