#include "text/bpe_trainer.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <queue>
#include <span>
#include <tuple>

#include "base/json.h"
#include "text/tokenization/byte_level.h"

namespace riata {
namespace {

bool takes_space_before(std::string_view special_token) { return special_token == "<mask>"; }

struct PackedWord {
  int64_t count;
  uint64_t bytes;
};

// Joins the most frequent pair of neighbours, again and again. Each pair knows the words that hold
// it, so a merge touches only those.
class Trainer {
 public:
  explicit Trainer(const WordCounts& counts) {
    for (const std::string_view token : kTrainedSpecialTokens) tokens_.insert(token);
    const std::array<int32_t, 256> id_of_byte = add_alphabet();
    for (int32_t i = 0; i < counts.size(); ++i) {
      const std::string_view text = counts.word(i);
      words_.push_back({.start = symbols_.size(), .size = text.size(), .count = counts.count(i)});
      for (const char byte : text) symbols_.push_back(id_of_byte[static_cast<unsigned char>(byte)]);
      const std::span<const int32_t> word = symbols_of(words_.back());
      for (size_t at = 1; at < word.size(); ++at) gain(word[at - 1], word[at], i);
    }
    result_.text_bytes = count_symbols();
  }

  TrainedBpe run(int32_t vocab_size) && {
    queue_grown_pairs();
    while (tokens_.size() < vocab_size && !queue_.empty()) {
      const Candidate best = queue_.top();
      queue_.pop();
      // Counts that fell are corrected only when they reach the top.
      if (const int64_t count = pair_of(best.left, best.right).count; count == best.count) {
        merge(best.left, best.right);
      } else if (count > 0) {
        queue_.push({.count = count, .left = best.left, .right = best.right});
      }
    }
    for (int32_t id = 0; id < tokens_.size(); ++id) result_.tokens.emplace_back(tokens_[id]);
    result_.text_tokens = count_symbols();
    return std::move(result_);
  }

 private:
  struct Word {
    size_t start, size;  // in symbols_
    int64_t count;
  };

  struct Pair {
    int64_t count = 0;
    std::vector<int32_t> words;  // that hold it, or once did
  };

  struct Candidate {
    int64_t count;
    int32_t left, right;
    // Of equal counts the lowest ids win, as in `tokenizers`.
    bool operator<(const Candidate& other) const {
      return std::tie(count, other.left, other.right) < std::tie(other.count, left, right);
    }
  };

  // In the order of the bytes' characters, like GPT-2's.
  std::array<int32_t, 256> add_alphabet() {
    std::array<int32_t, 256> id_of_byte{};
    for (const int byte : tokenization::kByteOfCharacter) {
      if (byte < 0) continue;
      std::string token;
      append_utf8(tokenization::kCharacterOfByte.at(byte), token);
      id_of_byte.at(byte) = tokens_.insert(token);
    }
    return id_of_byte;
  }

  std::span<int32_t> symbols_of(const Word& word) {
    return std::span(symbols_).subspan(word.start, word.size);
  }

  [[nodiscard]] int64_t count_symbols() const {
    int64_t total = 0;
    for (const Word& word : words_) total += static_cast<int64_t>(word.size) * word.count;
    return total;
  }

  Pair& pair_of(int32_t left, int32_t right) {
    size_t& place = places_.at(left, right);
    if (place == 0) {
      pairs_.emplace_back();
      place = pairs_.size();
    }
    return pairs_[place - 1];
  }

  void gain(int32_t left, int32_t right, int32_t word) {
    Pair& pair = pair_of(left, right);
    pair.count += words_[word].count;
    if (pair.words.empty()) grown_.emplace_back(left, right);
    if (pair.words.empty() || pair.words.back() != word) pair.words.push_back(word);
  }

  void queue_grown_pairs() {
    for (const auto& [left, right] : grown_) {
      const int64_t count = pair_of(left, right).count;
      if (count > 0) queue_.push({.count = count, .left = left, .right = right});
    }
    grown_.clear();
  }

  void merge(int32_t left, int32_t right) {
    const int32_t joined = tokens_.insert(std::string(tokens_[left]).append(tokens_[right]));
    result_.merges.emplace_back(left, right);
    for (const int32_t word : std::exchange(pair_of(left, right).words, {})) {
      merge_in_word(word, left, right, joined);
    }
    pair_of(left, right).count = 0;
    queue_grown_pairs();
  }

  void merge_in_word(int32_t index, int32_t left, int32_t right, int32_t joined) {
    Word& word = words_[index];
    const std::span<int32_t> symbols = symbols_of(word);
    size_t size = 0;
    for (size_t at = 0; at < symbols.size(); ++at, ++size) {
      if (symbols[at] != left || at + 1 == symbols.size() || symbols[at + 1] != right) {
        symbols[size] = symbols[at];
        continue;
      }
      if (size > 0) {
        pair_of(symbols[size - 1], left).count -= word.count;
        gain(symbols[size - 1], joined, index);
      }
      if (++at + 1 < symbols.size()) {
        pair_of(right, symbols[at + 1]).count -= word.count;
        gain(joined, symbols[at + 1], index);
      }
      symbols[size] = joined;
    }
    word.size = size;
  }

  tokenization::StringSet tokens_;
  std::vector<int32_t> symbols_;
  std::vector<Word> words_;
  tokenization::PairMap<size_t> places_;  // in pairs_, from 1
  std::vector<Pair> pairs_;
  std::vector<std::pair<int32_t, int32_t>> grown_;  // the pairs that are new since the last merge
  std::priority_queue<Candidate> queue_;
  TrainedBpe result_;
};

Json model_of(const TrainedBpe& bpe) {
  Json vocab = Json::object();
  for (size_t id = 0; id < bpe.tokens.size(); ++id) vocab[bpe.tokens[id]] = id;
  // Every release of `tokenizers` reads merges written as one string.
  Json merges = Json::array();
  for (const auto& [left, right] : bpe.merges) {
    merges.push_back(bpe.tokens[left] + " " + bpe.tokens[right]);
  }
  return {{"type", "BPE"}, {"vocab", std::move(vocab)}, {"merges", std::move(merges)}};
}

}  // namespace

WordCounts::WordCounts() {
  for (const std::string_view token : kTrainedSpecialTokens) {
    special_.add(token, {.lstrip = takes_space_before(token)});
  }
}

void WordCounts::add_text(std::string_view text) {
  const auto on_word = [&](std::string_view word) {
    for (size_t at = 0; at < word.size(); at += kMaxWordBytes) {
      add_word(word.substr(at, kMaxWordBytes), 1);
    }
  };
  special_.split(
      text, [&](std::string_view part, bool /*first*/) { scanner_.for_each_word(part, on_word); },
      [](int32_t /*id*/) {});
}

void WordCounts::add_word(std::string_view word, int64_t count) {
  const auto index = static_cast<size_t>(words_.insert(word));
  if (index == counts_.size()) counts_.push_back(0);
  counts_[index] += count;
}

std::string WordCounts::pack() const {
  std::string packed;
  for (int32_t i = 0; i < size(); ++i) {
    const PackedWord header{.count = count(i), .bytes = word(i).size()};
    packed.append(reinterpret_cast<const char*>(&header), sizeof header).append(word(i));
  }
  return packed;
}

void WordCounts::add_packed(std::string_view packed) {
  for (PackedWord header{}; !packed.empty(); packed.remove_prefix(sizeof header + header.bytes)) {
    std::memcpy(&header, packed.data(), sizeof header);
    add_word(packed.substr(sizeof header, header.bytes), header.count);
  }
}

TrainedBpe train_bpe(const WordCounts& words, int32_t vocab_size) {
  return Trainer(words).run(vocab_size);
}

void save_tokenizer(const TrainedBpe& bpe, const fs::path& folder) {
  Json added = Json::array();
  for (const std::string_view token : kTrainedSpecialTokens) {
    added.push_back({{"id", added.size()},
                     {"content", token},
                     {"special", true},
                     {"normalized", false},
                     {"single_word", false},
                     {"lstrip", takes_space_before(token)},
                     {"rstrip", false}});
  }
  const Json byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", true}};
  const Json post_processor = {{"type", "RobertaProcessing"},
                               {"cls", {"<s>", 0}},
                               {"sep", {"</s>", 2}},
                               {"add_prefix_space", false},
                               {"trim_offsets", true}};
  write_json(folder / "tokenizer.json", {{"version", "1.0"},
                                         {"added_tokens", added},
                                         {"pre_tokenizer", byte_level},
                                         {"model", model_of(bpe)},
                                         {"post_processor", post_processor},
                                         {"decoder", byte_level}});
  write_json(folder / "tokenizer_config.json",
             {{"tokenizer_class", "PreTrainedTokenizerFast"},
              {"model_input_names", {"input_ids", "attention_mask"}},
              {"clean_up_tokenization_spaces", false},
              {"bos_token", "<s>"},
              {"cls_token", "<s>"},
              {"eos_token", "</s>"},
              {"sep_token", "</s>"},
              {"pad_token", "<pad>"},
              {"unk_token", "<unk>"},
              {"mask_token", "<mask>"}});
}

}  // namespace riata
