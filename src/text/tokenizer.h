// A Hugging Face tokenizer.json, id for id with the `tokenizers` library.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer_files.h"

namespace riata {

struct SpecialIds {
  std::optional<int32_t> bos, eos, pad, mask, unk, sep;
};

enum class SpecialTokens { kWithout, kWith };

// Encoding fills a word cache of bounded size, so each thread needs its own Tokenizer.
class Tokenizer {
 public:
  // Reads tokenizer.json. The special ids come from tokenizer_config.json, then
  // special_tokens_map.json, then config.json, then the usual names ("<pad>", "[MASK]").
  // Throws InputError for a missing or broken file, or a component that isn't supported.
  explicit Tokenizer(const TokenizerFiles& files);
  explicit Tokenizer(const fs::path& folder) : Tokenizer(TokenizerFiles({folder})) {}
  // From the text of a tokenizer.json alone; `name` stands for it in messages.
  Tokenizer(std::string_view json, const std::string& name);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  // Appends the ids of `text`, which must be valid UTF-8. kWith puts prefix() and suffix() around
  // them. Special tokens that are spelt out in the text are recognised either way.
  void encode(std::string_view text, SpecialTokens special, std::vector<int32_t>& ids) const;
  // Gives valid UTF-8. Ids that the vocabulary lacks are skipped.
  [[nodiscard]] std::string decode(std::span<const int32_t> ids, SpecialTokens special) const;

  // What the post-processor puts before and after one text, such as [CLS] and [SEP].
  [[nodiscard]] std::span<const int32_t> prefix() const;
  [[nodiscard]] std::span<const int32_t> suffix() const;

  // A special token, or the place of a text.
  struct Piece {
    int32_t id = 0;
    int text = -1;
    int type = 0;  // its token type
  };
  // All that it makes of one text, or of a pair. Throws InputError for a broken template.
  [[nodiscard]] std::vector<Piece> frame(size_t texts) const;

  // The highest id plus one, added tokens included.
  [[nodiscard]] int32_t vocab_size() const;
  [[nodiscard]] const SpecialIds& special_ids() const { return special_ids_; }
  // Every token marked "special", in ascending order.
  [[nodiscard]] std::span<const int32_t> all_special_ids() const;
  // A token as the vocabulary spells it; empty for an id that it lacks.
  [[nodiscard]] std::string_view token(int32_t id) const;
  [[nodiscard]] std::optional<int32_t> find(std::string_view token) const;

  // A token that is cut out of a text before the rest is split.
  struct Added {
    std::string content;
    bool special = false;
    bool normalized = false;
    bool single_word = false;
    bool lstrip = false;
    bool rstrip = false;
    int32_t id = 0;
  };
  [[nodiscard]] const std::vector<Added>& added_tokens() const;
  [[nodiscard]] bool is_added(int32_t id) const;
  // As in `tokenizers`, a new token takes the next id. One that is added already stays as it is.
  void add(Added token);

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
  SpecialIds special_ids_;
};

}  // namespace riata
