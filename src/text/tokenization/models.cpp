#include "text/tokenization/models.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "text/utf8.h"

namespace riata::tokenization {
namespace {

// Picks the split whose tokens' scores have the highest sum.
class Unigram final : public Stage {
 public:
  Unigram(const Spec& model, const Vocabulary& vocabulary, std::vector<double> scores)
      : vocabulary_(&vocabulary), scores_(std::move(scores)), bytes_(model, vocabulary) {
    if (scores_.empty()) model["vocab"].fail("is empty");
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
    if (const Spec id = model["unk_id"]; !id.is_null()) {
      unknown_ = id.id();
      if (unknown_ >= vocabulary.id_limit()) id.fail("is not in the vocabulary");
    }
    for (int32_t id = 0; id < vocabulary.id_limit(); ++id) {
      trie_.add(vocabulary.token(id).value_or(""), id);
    }
  }

  void feed(std::string_view word, bool /*first*/, Ids& ids) override {
    find_best_paths(word);
    const auto start = static_cast<std::ptrdiff_t>(ids.size());
    for (size_t end = word.size(); end > 0;) {
      size_t begin = end - paths_[end].length;
      if (paths_[end].id == unknown_) {
        while (begin > 0 && paths_[begin].id == unknown_) begin -= paths_[begin].length;
        append_unknown_backwards(word.substr(begin, end - begin), ids);
      } else {
        ids.push_back(paths_[end].id);
      }
      end = begin;
    }
    std::reverse(ids.begin() + start, ids.end());
  }

 private:
  static constexpr double kUnknownPenalty = 10;

  // The best way to reach an offset, given by its last token.
  struct Path {
    double score = 0;
    int32_t id = -1;
    uint32_t length = 0;  // 0 until reached
  };

  void find_best_paths(std::string_view word) {
    paths_.assign(word.size() + 1, Path{});
    for (size_t at = 0; at < word.size(); at += utf8_length(word[at])) {
      const auto offer = [&](size_t length, int32_t id, double token_score) {
        const double score = token_score + paths_[at].score;
        Path& path = paths_[at + length];
        if (path.length == 0 || score > path.score) {
          path = {.score = score, .id = id, .length = static_cast<uint32_t>(length)};
        }
      };
      const size_t character = utf8_length(word[at]);
      bool known = false;
      trie_.for_each_prefix(word.substr(at), [&](size_t length, int32_t id) {
        offer(length, id, scores_[static_cast<size_t>(id)]);
        known = known || length == character;
      });
      if (!known) offer(character, unknown_, unknown_score_);
    }
  }

  void append_unknown_backwards(std::string_view text, Ids& ids) const {
    if (unknown_ < 0) {
      throw InputError(
          "the tokenizer has no token for \"{:.20}\" and no unk_id; use another tokenizer", text);
    }
    const auto start = static_cast<std::ptrdiff_t>(ids.size());
    if (const auto id = vocabulary_->find(text)) {
      ids.push_back(*id);
    } else if (bytes_.spell(text, ids)) {
      std::reverse(ids.begin() + start, ids.end());
    } else {
      ids.push_back(unknown_);
    }
  }

  const Vocabulary* vocabulary_;
  std::vector<double> scores_;
  ByteFallback bytes_;
  Trie trie_;
  int32_t unknown_ = -1;
  double unknown_score_ = 0;
  std::vector<Path> paths_;
};

// Takes the longest token at each point. A word that it cannot finish is unknown as a whole.
class WordPiece final : public Stage {
 public:
  WordPiece(const Spec& model, const Vocabulary& vocabulary)
      : unknown_(unknown_id(model, vocabulary)),
        max_characters_(model["max_input_chars_per_word"].number()) {
    const std::string_view prefix = model["continuing_subword_prefix"].text();
    for (const Spec& entry : model["vocab"].items(Spec::Kind::kObject)) {
      starts_.add(entry.key(), entry.id());
      if (entry.key().starts_with(prefix)) {
        continuations_.add(entry.key().substr(prefix.size()), entry.id());
      }
    }
  }

  void feed(std::string_view word, bool /*first*/, Ids& ids) override {
    const size_t start = ids.size();
    if (!append_pieces(word, ids)) {
      ids.resize(start);
      ids.push_back(unknown_);
    }
  }

 private:
  bool append_pieces(std::string_view word, Ids& ids) const {
    const auto characters = std::ssize(word) - std::ranges::count_if(word, is_utf8_continuation);
    if (static_cast<double>(characters) > max_characters_) return false;
    for (const Trie* trie = &starts_; !word.empty(); trie = &continuations_) {
      const Trie::Match match = trie->longest_prefix(word);
      if (match.length == 0) return false;
      ids.push_back(match.value);
      word.remove_prefix(match.length);
    }
    return true;
  }

  int32_t unknown_;
  double max_characters_;
  Trie starts_, continuations_;
};

class WordLevel final : public Stage {
 public:
  WordLevel(const Spec& model, const Vocabulary& vocabulary)
      : vocabulary_(&vocabulary), unknown_(unknown_id(model, vocabulary)) {}

  void feed(std::string_view word, bool /*first*/, Ids& ids) override {
    ids.push_back(vocabulary_->find(word).value_or(unknown_));
  }

 private:
  const Vocabulary* vocabulary_;
  int32_t unknown_;
};

Model make_unigram(const Spec& model, Vocabulary& vocabulary) {
  std::vector<double> scores;
  for (const Spec& entry : model["vocab"].items()) {
    const auto [token, score] = entry.pair();
    vocabulary.add(token.text(), static_cast<int32_t>(scores.size()));
    scores.push_back(score.number());
  }
  return {.stage = std::make_unique<Unigram>(model, vocabulary, std::move(scores))};
}

// Older files leave the type out.
std::string_view type_of(const Spec& model) {
  if (model.has("type")) return model["type"].text();
  if (model.has("merges")) return "BPE";
  if (model["vocab"].is(Spec::Kind::kArray)) return "Unigram";
  return model.has("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

}  // namespace

Model make_model(const Spec& model, Vocabulary& vocabulary) {
  const std::string_view type = type_of(model);
  if (type == "Unigram") return make_unigram(model, vocabulary);
  if (type != "BPE" && type != "WordPiece" && type != "WordLevel") {
    model.refuse("model", "BPE, Unigram, WordLevel, WordPiece");
  }
  for (const Spec& entry : model["vocab"].items(Spec::Kind::kObject)) {
    vocabulary.add(entry.key(), entry.id());
  }
  if (type == "BPE") return make_bpe(model, vocabulary);
  if (type == "WordPiece") return {.stage = std::make_unique<WordPiece>(model, vocabulary)};
  return {.stage = std::make_unique<WordLevel>(model, vocabulary)};
}

int32_t unknown_id(const Spec& model, const Vocabulary& vocabulary) {
  const auto id = vocabulary.find(model["unk_token"].text());
  if (!id) model["unk_token"].fail("is not in the vocabulary");
  return *id;
}

ByteFallback::ByteFallback(const Spec& model, const Vocabulary& vocabulary) {
  ids_.fill(-1);
  if (!model["byte_fallback"].flag_or(false)) return;
  for (size_t byte = 0; byte < ids_.size(); ++byte) {
    ids_.at(byte) = vocabulary.find(fmt::format("<0x{:02X}>", byte)).value_or(-1);
  }
}

bool ByteFallback::spell(std::string_view text, Ids& ids) const {
  const auto id_of = [&](char byte) { return ids_.at(static_cast<unsigned char>(byte)); };
  if (std::ranges::any_of(text, [&](char byte) { return id_of(byte) < 0; })) return false;
  for (const char byte : text) ids.push_back(id_of(byte));
  return true;
}

}  // namespace riata::tokenization
