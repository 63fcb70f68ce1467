#include "text/tokenization/character_map.h"

#include <cstring>

#include "base/error.h"
#include "text/tokenization/unicode.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

// `tokenizers` tries a whole grapheme against the rules only if it is shorter than this.
constexpr size_t kWholeGraphemeBytes = 6;
constexpr size_t kMaxRuleBytes = 256;

std::string decode_base64(const Spec& spec) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  unsigned count = 0;
  for (const char digit : spec.text()) {
    if (digit == '=') break;
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) spec.fail("is not base64");
    bits = (bits << 6U) | static_cast<uint32_t>(value);
    count += 6;
    if (count >= 8) {
      count -= 8;
      bytes.push_back(static_cast<char>(bits >> count));
    }
  }
  return bytes;
}

uint32_t label_of(uint32_t unit) { return unit & 0x800000FFU; }
bool ends_a_key(uint32_t unit) { return (unit & 0x100U) != 0; }
uint32_t children_of(uint32_t unit) { return (unit >> 10U) << ((unit & 0x200U) >> 6U); }
uint32_t value_of(uint32_t unit) { return unit & 0x7FFFFFFFU; }

}  // namespace

CharacterMap::CharacterMap(const Spec& base64) {
  const std::string blob = decode_base64(base64);
  uint32_t trie_bytes = 0;
  if (blob.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, blob.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > blob.size() - sizeof trie_bytes) {
    base64.fail("is damaged");
  }
  units_.resize(trie_bytes / 4);
  std::memcpy(units_.data(), &blob[sizeof trie_bytes], trie_bytes);
  replacements_ = blob.substr(sizeof trie_bytes + trie_bytes);
  if (find_invalid_utf8(replacements_) != std::string::npos) base64.fail("is damaged");
  for (size_t byte = 0; byte < 0x80; ++byte) {
    // CR is left out because CR LF is one grapheme.
    is_unchanged_ascii_.at(byte) = byte != '\r' && !find(std::string(1, static_cast<char>(byte)));
  }
}

std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  size_t node = children_of(units_[0]);
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    node ^= byte;
    if (byte == 0 || node >= units_.size() || label_of(units_[node]) != byte) break;
    const uint32_t unit = units_[node];
    node ^= children_of(unit);
    if (!ends_a_key(unit)) continue;
    const size_t start = node < units_.size() ? value_of(units_[node]) : SIZE_MAX;
    const size_t end = replacements_.find('\0', start);
    if (end == std::string::npos || end - start > kMaxRuleBytes ||
        is_utf8_continuation(replacements_[start])) {
      throw InputError("the tokenizer's precompiled_charsmap is damaged; download it again");
    }
    return std::string_view(replacements_).substr(start, end - start);
  }
  return std::nullopt;
}

void CharacterMap::append_grapheme(std::string_view grapheme, std::string& out) const {
  if (const auto whole = grapheme.size() < kWholeGraphemeBytes ? find(grapheme) : std::nullopt) {
    out += *whole;
    return;
  }
  while (!grapheme.empty()) {
    const std::string_view character = grapheme.substr(0, utf8_length(grapheme[0]));
    out += find(character).value_or(character);
    grapheme.remove_prefix(character.size());
  }
}

void CharacterMap::operator()(std::string_view text, std::string& out) const {
  for (size_t at = 0; at < text.size();) {
    size_t end = at;
    while (end < text.size() && is_unchanged_ascii_.at(static_cast<unsigned char>(text[end])))
      ++end;
    if (end > at && end < text.size()) --end;  // an accent may follow
    out.append(text.substr(at, end - at));
    if (end == text.size()) return;
    at = end_of_grapheme(text, end);
    append_grapheme(text.substr(end, at - end), out);
  }
}

}  // namespace riata::tokenization
