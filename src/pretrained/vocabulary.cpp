#include "pretrained/vocabulary.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "store/gather/config.h"
#include "store/reader.h"
#include "text/templates/chat_template.h"

namespace riata {
namespace {

constexpr int64_t kExamplesRead = 512;
constexpr size_t kRowsCompared = 512;
// Over the row's length. SmolLM2-135M's <|im_end|> is 0.014 from a reserved token, and after
// instruction tuning 0.14.
constexpr double kUntrainedDistance = 0.1;

// One id, or a list of them.
void add_stop_token(Json& config, int32_t id) {
  Json& stops = config["eos_token_id"];
  if (!stops.is_array()) stops = stops.is_null() ? Json::array() : Json::array({stops});
  stops.push_back(id);
}

bool stops_at(const Json& config, int32_t id) {
  const Json stops = config.value("eos_token_id", Json());
  return std::find(stops.begin(), stops.end(), id) != stops.end();
}

// As transformers makes one for a model that has none.
Json generation_config_of(const SideFiles& side_files) {
  if (side_files.contains("generation_config.json"))
    return read_config(side_files, "generation_config.json");
  const Json config = read_config(side_files, "config.json");
  Json generation = Json::object();
  for (const Json& place : {config, setting(config, "text_config", Json::object())}) {
    for (const char* key :
         {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"}) {
      if (!setting(place, key, Json()).is_null()) generation.emplace(key, place[key]);
    }
  }
  return generation;
}

}  // namespace

Vocabulary::Vocabulary(const TokenizerChoice& choice, const fs::path& model, const Dataset* dataset,
                       bool any_change_is_other) {
  const TokenizerFiles& files = files_.emplace(choice);
  if (!fs::exists(model / "tokenizer.json")) {
    relation_ = Relation::kOther;
  } else if (choice.has_changes() || !fs::equivalent(choice.folder, model)) {
    const TokenizerFiles own({model});
    if (own.fingerprint() != files.fingerprint()) {
      relation_ = Relation::kOther;
      tokenizer_.emplace(files);
      if (!any_change_is_other) compare_with(Tokenizer(own));
    }
  }
  if (!tokenizer_ && (relation_ == Relation::kOther || dataset != nullptr))
    tokenizer_.emplace(files);
  if (dataset != nullptr) sample(*dataset);
}

// A chat model's tokenizer may give a reserved token of its base another name.
void Vocabulary::compare_with(const Tokenizer& own) {
  if (tokenizer().vocab_size() < own.vocab_size()) return;
  std::set<int64_t> changed;
  for (int32_t id = 0; id < tokenizer().vocab_size(); ++id) {
    if (tokenizer().token(id) == own.token(id)) continue;
    if (!own.token(id).empty() && !own.is_added(id)) return;
    changed.insert(id);
  }
  relation_ = Relation::kExtended;
  new_tokens_ = std::move(changed);
  own_ids_ = own.special_ids();
}

void Vocabulary::sample(const Dataset& dataset) {
  const int64_t examples = dataset.size(Split::kTrain);
  const int64_t count = std::min(examples, kExamplesRead);
  Example example;
  for (int64_t i = 0; i < count; ++i) {
    dataset.read(Split::kTrain, i * examples / count, example);
    for (size_t at = 0; at < example.tokens.size(); ++at) {
      const int32_t id = example.tokens[at];
      if (!tokenizer().is_added(id)) continue;
      if (at + 1 < example.tokens.size()) read_.insert(id);
      // Where texts are concatenated, BOS is a label only in passing.
      if (at > 0 && (example.is_target[at] & kTargetFlag) != 0 &&
          std::ranges::count(tokenizer().prefix(), id) == 0)
        predicted_.insert(id);
    }
  }
  if (needs_classifier(dataset.info().task)) predicted_.clear();
}

// Nothing unless the data teaches it.
std::optional<int32_t> Vocabulary::end_of_turn() const {
  if (predicted_.empty()) return std::nullopt;
  std::vector<int32_t> ids;
  try {
    tokenizer().encode(ChatTemplate(files_.value(), tokenizer()).closing({}),
                       SpecialTokens::kWithout, ids);
  } catch (const InputError&) {
    return std::nullopt;  // The data is then no chats, or preprocessing would have said so.
  }
  const auto end = std::ranges::find_if(ids, [&](int32_t id) { return predicted_.contains(id); });
  return end != ids.end() ? std::optional(*end) : std::nullopt;
}

void Vocabulary::update_generation_config(SideFiles& side_files) const {
  const std::optional<int32_t> end = end_of_turn();
  if (relation_ == Relation::kOwn && !end) return;
  const Json before = generation_config_of(side_files);
  Json generation = before;
  const SpecialIds& ids = tokenizer().special_ids();
  if (relation_ == Relation::kOther) set_special_ids(generation, tokenizer());
  if (relation_ == Relation::kExtended) {
    if (ids.pad && ids.pad != own_ids_.pad) generation["pad_token_id"] = *ids.pad;
    if (ids.bos && ids.bos != own_ids_.bos) generation["bos_token_id"] = *ids.bos;
    if (ids.eos && !stops_at(generation, *ids.eos)) add_stop_token(generation, *ids.eos);
  }
  if (end && !stops_at(generation, *end)) {
    add_stop_token(generation, *end);
    log::info("the tuned model's generation config will also stop at {}, which ends a turn",
              tokenizer().token(*end));
  }
  if (generation == before) return;
  // With this, transformers would take the ids from config.json again.
  generation.erase("_from_model_config");
  side_files["generation_config.json"] = dump_config(generation);
}

std::set<int64_t> Vocabulary::untrained_in(const StoredTensor& table, bool is_input,
                                           bool is_output) const {
  std::set<int64_t> used = is_input ? read_ : std::set<int64_t>();
  if (is_output) used.insert(predicted_.begin(), predicted_.end());
  const int64_t stored = table.shape[0];
  used.erase(used.lower_bound(stored), used.end());
  if (used.empty()) return used;

  // Those that are asked about, then others that are special or only pad the table.
  std::vector<int64_t> ids(used.begin(), used.end());
  ids.resize(std::min(ids.size(), kRowsCompared));
  const int64_t asked = std::ssize(ids);
  for (int64_t id = stored; id-- > 0 && ids.size() < 2 * kRowsCompared;) {
    const auto token = static_cast<int32_t>(id);
    if (!used.contains(id) && (tokenizer().is_added(token) || tokenizer().token(token).empty()))
      ids.push_back(id);
  }
  const int64_t width = table.shape[1];
  PieceReader reader;
  const auto row = [&](int64_t id) {
    at::Tensor values = at::empty({width});
    reader.read(table, id * width, width, DType::kF32, values.data_ptr());
    return values;
  };
  const at::Tensor rows = at::empty({std::ssize(ids), width}, at::kDouble);
  for (int64_t i = 0; i < std::ssize(ids); ++i) rows[i].copy_(row(ids[i]));
  const auto usual_length = row(stored / 4).norm().item<double>();
  std::set<int64_t> untrained;
  for (int64_t i = 0; i < asked; ++i) {
    const auto length = rows[i].norm().item<double>();
    const at::Tensor is_near = rows.sub(rows[i]).norm(2, 1).le(kUntrainedDistance * length);
    if (length < kUntrainedDistance * kUntrainedDistance * usual_length ||
        is_near.sum().item<int64_t>() > 1)
      untrained.insert(ids[i]);
  }
  return untrained;
}

std::string Vocabulary::spell(const std::set<int64_t>& tokens) const {
  std::vector<std::string> names;
  names.reserve(tokens.size());
  for (const int64_t id : tokens) names.emplace_back(tokenizer().token(static_cast<int32_t>(id)));
  return abridge(names, 8);
}

}  // namespace riata
