// SentencePiece's precompiled normalisation rules, as T5 and XLM-R carry them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenization/spec.h"

namespace riata::tokenization {

class CharacterMap {
 public:
  explicit CharacterMap(const Spec& base64);
  void operator()(std::string_view text, std::string& out) const;

 private:
  // The replacement of the shortest rule that begins `text`.
  [[nodiscard]] std::optional<std::string_view> find(std::string_view text) const;
  void append_grapheme(std::string_view grapheme, std::string& out) const;

  std::vector<uint32_t> units_;  // a double-array trie in the darts-clone layout
  std::string replacements_;     // each ends with a zero byte
  std::array<bool, 256> is_unchanged_ascii_{};
};

}  // namespace riata::tokenization
