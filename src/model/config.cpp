#include "model/config.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "model/facts.h"
#include "text/tokenizer.h"

namespace riata {
namespace {

constexpr int64_t kMaxSize = int64_t{1} << 24;
constexpr int64_t kMaxLayers = 4096;

bool is_set(const Json& value) { return !value.empty() && value != false; }

bool is_list_of(const Json* list, int64_t count, bool (Json::*is_right)() const) {
  return list != nullptr && list->is_array() && std::ssize(*list) >= count &&
         std::ranges::all_of(*list, is_right);
}

}  // namespace

ModelConfig::ModelConfig(fs::path path, std::optional<double> dropout,
                         std::optional<double> balancing)
    : path_(std::move(path)),
      json_(std::make_shared<Json>(read_json(path_))),
      dropout_(dropout),
      balancing_(balancing) {
  if (!json_->is_object()) throw InputError("{} must hold a JSON object", path_.string());
  for (const Json& name : json_->value("architectures", Json())) {
    if (name.is_string()) require_head(name.get<std::string>(), /*may_classify=*/true);
  }
  classifier_ = Classifier::of(*json_, path_.string());
}

ModelConfig ModelConfig::of(const Json& json) {
  ModelConfig config;
  config.json_ = std::make_shared<Json>(json);
  return config;
}

ModelConfig ModelConfig::section(const std::string& key) const {
  const Json* value = find(key);
  if (value != nullptr && !value->is_object()) refuse(key, "but must be a JSON object");
  ModelConfig inner = *this;
  inner.json_ = std::make_shared<Json>(value != nullptr ? *value : Json::object());
  return inner;
}

Json& ModelConfig::text_keys() const {
  return has("text_config") && json_->at("text_config").is_object() ? json_->at("text_config")
                                                                    : *json_;
}

ModelConfig ModelConfig::text_model() const {
  if (!facts_of(text("model_type", "")).is_multimodal || !has("text_config")) return *this;
  ModelConfig inner = section("text_config");
  inner.json_->erase("tie_word_embeddings");
  if (has("tie_word_embeddings"))
    (*inner.json_)["tie_word_embeddings"] = *find("tie_word_embeddings");
  return inner;
}

ModelConfig ModelConfig::with_defaults(std::string_view defaults) const {
  ModelConfig filled = *this;
  filled.json_ = std::make_shared<Json>(Json::parse(defaults));
  filled.json_->update(*json_);
  return filled;
}

bool ModelConfig::is_null(const std::string& key) const {
  return json_->contains(key) && !has(key);
}

bool ModelConfig::is_text(const std::string& key, const std::string& text) const {
  return has(key) && *find(key) == text;
}

const Json* ModelConfig::find(const std::string& key) const {
  asked_->insert(key);
  const auto found = json_->find(key);
  return found == json_->end() || found->is_null() ? nullptr : &*found;
}

void ModelConfig::refuse(const std::string& key, const std::string& reason) const {
  const Json* value = find(key);
  throw InputError("{}: {} is {:.200}, {}", path_.string(), key,
                   value != nullptr ? value->dump() : "not given", reason);
}

void ModelConfig::refuse_if_set(const std::string& key) const {
  const Json* value = find(key);
  if (value != nullptr && is_set(*value)) {
    refuse(key, "which Riata doesn't implement");
  }
}

int64_t ModelConfig::size(const std::string& key, int64_t fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || *value < 1 || *value > kMaxSize) {
    refuse(key, fmt::format("but must be a whole number from 1 to {}", kMaxSize));
  }
  return value->get<int64_t>();
}

int64_t ModelConfig::count(const std::string& key, int64_t fallback) const {
  return has(key) && *find(key) == 0 ? 0 : size(key, fallback);
}

int64_t ModelConfig::layers(const std::string& key, int64_t fallback) const {
  const int64_t count = size(key, fallback);
  if (count > kMaxLayers) refuse(key, fmt::format("over the limit of {} layers", kMaxLayers));
  return count;
}

int64_t ModelConfig::token_id(const std::string& key, int64_t fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return is_null(key) ? -1 : fallback;
  if (!value->is_number_integer() || *value >= size("vocab_size", kMaxSize)) {
    refuse(key, "but must be a whole number below vocab_size");
  }
  return std::max<int64_t>(value->get<int64_t>(), -1);
}

double ModelConfig::real(const std::string& key, double fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number() || *value < 0) refuse(key, "but must be a number, 0 or more");
  return value->get<double>();
}

double ModelConfig::dropout(const std::string& key, double fallback) const {
  if (dropout_) return *dropout_;
  const double rate = real(key, fallback);
  if (rate >= 1) refuse(key, "but must be below 1");
  return rate;
}

double ModelConfig::balancing() const {
  return balancing_.value_or(
      flag("output_router_logits", false) ? real("router_aux_loss_coef", 1e-3) : 0);
}

bool ModelConfig::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(key, "but must be true or false");
  return value->get<bool>();
}

std::string ModelConfig::text(const std::string& key, const std::string& fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_string()) refuse(key, "but must be text");
  return value->get<std::string>();
}

std::vector<double> ModelConfig::reals(const std::string& key, int64_t count) const {
  const Json* list = find(key);
  if (!is_list_of(list, count, &Json::is_number))
    refuse(key, fmt::format("but must list {} numbers", count));
  return list->get<std::vector<double>>();
}

std::vector<std::string> ModelConfig::texts(const std::string& key, int64_t count) const {
  const Json* list = find(key);
  if (!is_list_of(list, count, &Json::is_string))
    refuse(key, fmt::format("but must list {} names", count));
  return list->get<std::vector<std::string>>();
}

std::vector<std::string> ModelConfig::unread_keys() const {
  std::vector<std::string> unread;
  for (const char* key : {"alibi",
                          "attention_bias",
                          "attention_chunk_size",
                          "attention_multiplier",
                          "attn_logit_softcapping",
                          "clip_qkv",
                          "embedding_multiplier",
                          "final_logit_softcapping",
                          "logit_scale",
                          "logits_scaling",
                          "mlp_bias",
                          "no_rope_layers",
                          "num_experts",
                          "num_local_experts",
                          "qk_layernorm",
                          "query_pre_attn_scalar",
                          "residual_multiplier",
                          "rope_interleaved",
                          "rotary_pct",
                          "sliding_window",
                          "use_qk_norm"}) {
    if (!asked_->contains(key) && is_set(text_keys().value(key, Json()))) unread.emplace_back(key);
  }
  return unread;
}

kernels::Activation ModelConfig::activation(const std::string& key,
                                            const std::string& fallback) const {
  using enum kernels::Activation;
  static const std::map<std::string, kernels::Activation> known{
      {"relu", kRelu},          {"gelu", kGelu}, {"gelu_new", kGeluTanh},
      {"gelu_fast", kGeluTanh}, {"silu", kSilu}, {"gelu_pytorch_tanh", kGeluTanh},
      {"swish", kSilu}};
  const auto found = known.find(text(key, fallback));
  if (found == known.end()) refuse(key, "but Riata has only relu, silu and the forms of gelu");
  return found->second;
}

void ModelConfig::adopt(const Tokenizer& tokenizer) {
  resize_vocabulary(tokenizer.vocab_size());
  set_special_ids(text_keys(), tokenizer);
}

void ModelConfig::resize_vocabulary(int64_t size) {
  Json& keys = text_keys();
  if (const auto rows = keys.find("vocab_size_per_layer_input");
      rows != keys.end() && *rows == keys.value("vocab_size", Json()))
    *rows = size;
  keys["vocab_size"] = size;
  for (const char* key : {"vocab_size", "n_words"}) {
    if (has(key)) (*json_)[key] = size;
  }
}

std::string ModelConfig::dump() const { return json_->dump(2) + "\n"; }

void set_special_ids(Json& config, const Tokenizer& tokenizer) {
  const SpecialIds& ids = tokenizer.special_ids();
  const auto set = [&](const char* key, std::optional<int32_t> id) {
    config[key] = id ? Json(*id) : Json();
  };
  set("bos_token_id", ids.bos);
  set("eos_token_id", ids.eos);
  set("pad_token_id", ids.pad);
  // Only T5 and FlauBERT have these.
  for (const auto& [key, id] : {std::pair("decoder_start_token_id", ids.pad),
                                {"bos_index", ids.bos},
                                {"eos_index", ids.eos},
                                {"pad_index", ids.pad},
                                {"unk_index", ids.unk},
                                {"mask_index", ids.mask},
                                {"mask_token_id", ids.mask}}) {
    if (id && config.contains(key)) set(key, id);
  }
}

}  // namespace riata
