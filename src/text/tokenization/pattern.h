// What tokenizer.json searches for: a plain string, or a regular expression.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/tokenization/spec.h"

namespace riata::tokenization {

// Every text given to a Pattern must be valid UTF-8.
class Pattern {
 public:
  struct Match {
    size_t begin, end;
  };

  // From {"String": ...} or {"Regex": ...}.
  explicit Pattern(const Spec& spec);
  explicit Pattern(std::string_view regex);

  // The first match that begins at or after `from`.
  [[nodiscard]] std::optional<Match> find(std::string_view text, size_t from) const;

  template <typename Visit>
  void for_each_match(std::string_view text, Visit visit) const {
    std::optional<size_t> last_end;
    for (size_t from = 0; from <= text.size();) {
      const auto match = find(text, from);
      if (!match) return;
      if (match->end == last_end) {  // an empty match that touches the one before doesn't count
        from = after_character(text, from);
        continue;
      }
      visit(*match);
      last_end = from = match->end;
    }
  }

  // Appends `text` to `out`, with `content` in place of each match.
  void replace(std::string_view text, std::string_view content, std::string& out) const;

 private:
  class Compiled;
  static size_t after_character(std::string_view text, size_t at);

  std::string literal_;
  std::shared_ptr<Compiled> regex_;
};

// The "content" of a Replace step.
std::string replacement_of(const Spec& step);

// Stops a chain of replacements that feed on each other before it fills the memory.
void check_growth(size_t original_bytes, size_t bytes);

}  // namespace riata::tokenization
