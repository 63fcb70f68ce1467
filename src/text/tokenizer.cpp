#include "text/tokenizer.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "text/tokenization/added_tokens.h"
#include "text/tokenization/decoder.h"
#include "text/tokenization/models.h"
#include "text/tokenization/normalizer.h"
#include "text/tokenization/pre_tokenizers.h"
#include "text/tokenization/spec.h"
#include "text/utf8.h"

namespace riata {

using tokenization::Ids;
using tokenization::Spec;

// The parts of a tokenizer.json, in the order in which a text meets them.
class Tokenizer::Pipeline {
 public:
  explicit Pipeline(const Spec& root)
      : normalizer_(root["normalizer"]),
        chain_(make_chain(root["pre_tokenizer"], make_model(root["model"], vocabulary_))),
        decoder_(root["decoder"]) {
    if (!root["added_tokens"].is_null()) {
      for (const Spec& entry : root["added_tokens"].items())
        add(tokenization::read_added_token(entry));
    }
    for (const Spec& step : root["post_processor"].steps("processors")) read_post_processor(step);
  }

  void encode(std::string_view text, Ids& ids) {
    const auto on_token = [&](int32_t id) { ids.push_back(id); };
    const auto on_raw_text = [&](std::string_view raw, bool raw_is_first) {
      const auto on_text = [&](std::string_view piece, bool first) {
        chain_->feed(piece, raw_is_first && first, ids);
      };
      normalized_tokens_.split(normalizer_(raw), on_text, on_token);
    };
    raw_tokens_.split(text, on_raw_text, on_token);
  }

 private:
  friend class Tokenizer;

  [[nodiscard]] std::optional<int32_t> find(std::string_view token) const {
    const auto id = added_.find(token);
    return id ? id : vocabulary_.find(token);
  }

  [[nodiscard]] std::optional<std::string_view> token(int32_t id) const {
    const auto token = added_.token(id);
    return token ? token : vocabulary_.token(id);
  }

  [[nodiscard]] int32_t size() const { return std::max(vocabulary_.id_limit(), added_.id_limit()); }

  void add(Added token) {
    if (token.content.empty()) return;
    token.id = find(token.content).value_or(std::max(vocabulary_.entries(), added_.id_limit()));
    if (!added_.find(token.content)) listed_.push_back(token);
    added_.add(token.content, token.id);
    const auto place = std::ranges::lower_bound(special_, token.id);
    if (token.special && (place == special_.end() || *place != token.id))
      special_.insert(place, token.id);
    const tokenization::AddedToken matching{.id = token.id,
                                            .single_word = token.single_word,
                                            .lstrip = token.lstrip,
                                            .rstrip = token.rstrip};
    if (token.normalized) {
      normalized_tokens_.add(normalizer_(token.content), matching);
    } else {
      raw_tokens_.add(token.content, matching);
    }
  }

  [[nodiscard]] int32_t known_id(const Spec& id) const {
    if (id.id() >= size()) id.fail("is not in the vocabulary");
    return id.id();
  }

  void read_post_processor(const Spec& step) {
    const std::string_view type = step["type"].text();
    if (type == "ByteLevel") return;  // it only adjusts offsets
    if (!prefix_.empty() || !suffix_.empty()) {
      step.fail("adds special tokens a second time, which is not supported");
    }
    if (type == "BertProcessing" || type == "RobertaProcessing") {
      prefix_ = {known_id(step["cls"].pair().second)};
      suffix_ = {known_id(step["sep"].pair().second)};
      const int type_of_second = type == "BertProcessing" ? 1 : 0;
      pair_ = {{prefix_[0]}, {.text = 0}, {suffix_[0]}};
      if (type_of_second == 0) pair_.push_back({suffix_[0]});
      pair_.insert(pair_.end(), {{0, 1, type_of_second}, {suffix_[0], -1, type_of_second}});
    } else if (type == "TemplateProcessing") {
      read_template(step);
    } else {
      step.refuse("post-processor",
                  "BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing");
    }
  }

  void read_template(const Spec& step) {
    constexpr size_t kMaxIds = 256;
    int texts = 0;
    for (const Spec& piece : step["single"].items()) {
      if (piece.has("Sequence")) {
        ++texts;
        continue;
      }
      Ids& side = texts == 0 ? prefix_ : suffix_;
      const Spec token = step["special_tokens"][piece["SpecialToken"]["id"].text()];
      for (const Spec& id : token["ids"].items()) side.push_back(known_id(id));
      if (side.size() > kMaxIds) step.fail(fmt::format("adds more than {} tokens", kMaxIds));
    }
    if (texts != 1) step["single"].fail("must hold the text exactly once");
    pair_.clear();
    for (const Spec& piece : step["pair"].is_null() ? std::vector<Spec>() : step["pair"].items()) {
      const Spec part = piece[piece.has("Sequence") ? "Sequence" : "SpecialToken"];
      const int type = part.has("type_id") ? part["type_id"].id() : 0;
      if (piece.has("Sequence")) {
        pair_.push_back({0, part["id"].text() == "A" ? 0 : 1, type});
        continue;
      }
      const Spec token = step["special_tokens"][part["id"].text()];
      for (const Spec& id : token.is_null() ? std::vector<Spec>() : token["ids"].items())
        pair_.push_back({known_id(id), -1, type});
      if (pair_.size() > 2 * kMaxIds) step.fail(fmt::format("adds more than {} tokens", kMaxIds));
    }
  }

  tokenization::Vocabulary vocabulary_, added_;
  tokenization::AddedTokens raw_tokens_;
  tokenization::Normalizer normalizer_;
  tokenization::AddedTokens normalized_tokens_;
  tokenization::StagePtr chain_;
  Ids prefix_, suffix_;
  std::vector<Piece> pair_{{.text = 0}, {.text = 1, .type = 1}};
  tokenization::Decoder decoder_;
  Ids special_;
  std::vector<Added> listed_;
};

Tokenizer::Tokenizer(std::string_view json, const std::string& name)
    : pipeline_(std::make_unique<Pipeline>(tokenization::SpecFile(json, name).root())) {}

Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

void Tokenizer::encode(std::string_view text, SpecialTokens special, Ids& ids) const {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    throw InputError("the text is not valid UTF-8 at byte {}; convert it", at + 1);
  }
  if (special == SpecialTokens::kWith) ids.insert(ids.end(), prefix().begin(), prefix().end());
  pipeline_->encode(text, ids);
  if (special == SpecialTokens::kWith) ids.insert(ids.end(), suffix().begin(), suffix().end());
}

std::string Tokenizer::decode(std::span<const int32_t> ids, SpecialTokens special) const {
  tokenization::Decoder::Tokens tokens;
  for (const int32_t id : ids) {
    if (special == SpecialTokens::kWithout && std::ranges::binary_search(all_special_ids(), id)) {
      continue;
    }
    if (const auto token = pipeline_->token(id)) tokens.emplace_back(*token);
  }
  return pipeline_->decoder_(std::move(tokens));
}

std::span<const int32_t> Tokenizer::prefix() const { return pipeline_->prefix_; }
std::span<const int32_t> Tokenizer::suffix() const { return pipeline_->suffix_; }

std::vector<Tokenizer::Piece> Tokenizer::frame(size_t texts) const {
  if (texts == 2) {
    const std::vector<Piece>& pair = pipeline_->pair_;
    if (std::ranges::count(pair, 0, &Piece::text) == 1 &&
        std::ranges::count(pair, 1, &Piece::text) == 1)
      return pair;
    throw InputError(
        "the tokenizer has no template for a pair; join the two with --source-template");
  }
  std::vector<Piece> pieces;
  for (const int32_t id : prefix()) pieces.push_back({id});
  pieces.push_back({.text = 0});
  for (const int32_t id : suffix()) pieces.push_back({id});
  return pieces;
}

int32_t Tokenizer::vocab_size() const { return pipeline_->size(); }
std::span<const int32_t> Tokenizer::all_special_ids() const { return pipeline_->special_; }
std::string_view Tokenizer::token(int32_t id) const { return pipeline_->token(id).value_or(""); }

const std::vector<Tokenizer::Added>& Tokenizer::added_tokens() const { return pipeline_->listed_; }
bool Tokenizer::is_added(int32_t id) const { return pipeline_->added_.token(id).has_value(); }

void Tokenizer::add(Added token) {
  if (!pipeline_->added_.find(token.content)) pipeline_->add(std::move(token));
}

std::optional<int32_t> Tokenizer::find(std::string_view token) const {
  return pipeline_->find(token);
}

}  // namespace riata
