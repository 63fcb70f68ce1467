// Learns a byte-level BPE tokenizer with RoBERTa's special tokens.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"
#include "text/tokenization/added_tokens.h"
#include "text/tokenization/tables.h"
#include "text/tokenization/word_scanner.h"

namespace riata {

// They take the first ids, and the 256 bytes come next.
inline constexpr std::array<std::string_view, 5> kTrainedSpecialTokens = {"<s>", "<pad>", "</s>",
                                                                          "<unk>", "<mask>"};

// How often each word occurs. Texts are cut into words as the trained tokenizer will cut them.
class WordCounts {
 public:
  // A longer word counts as several, which keeps tokens short and the time linear.
  static constexpr size_t kMaxWordBytes = 1024;

  WordCounts();
  // `text` must be valid UTF-8.
  void add_text(std::string_view text);

  // For adding up the counts of several ranks.
  [[nodiscard]] std::string pack() const;
  void add_packed(std::string_view packed);

  [[nodiscard]] int32_t size() const { return words_.size(); }
  [[nodiscard]] std::string_view word(int32_t index) const { return words_[index]; }
  [[nodiscard]] int64_t count(int32_t index) const { return counts_[static_cast<size_t>(index)]; }

 private:
  void add_word(std::string_view word, int64_t count);

  tokenization::AddedTokens special_;
  tokenization::WordScanner<tokenization::Gpt2Scanner> scanner_;
  tokenization::StringSet words_;
  std::vector<int64_t> counts_;
};

struct TrainedBpe {
  std::vector<std::string> tokens;                  // by id, as tokenizer.json spells them
  std::vector<std::pair<int32_t, int32_t>> merges;  // in the order learnt
  int64_t text_bytes = 0, text_tokens = 0;          // of the counted words
};

// Stops short of `vocab_size` if every word has become one token. The result doesn't depend on the
// order in which the words were counted.
TrainedBpe train_bpe(const WordCounts& words, int32_t vocab_size);

// Writes the files that AutoTokenizer reads into `folder`, which exists.
void save_tokenizer(const TrainedBpe& bpe, const fs::path& folder);

}  // namespace riata
