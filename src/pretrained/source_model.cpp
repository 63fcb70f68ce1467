#include "pretrained/source_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "options/run_record.h"
#include "store/dequantize.h"
#include "store/gather/config.h"
#include "store/lora_config.h"

namespace riata {
namespace {

using Relation = Vocabulary::Relation;

// The part's own name first. Hub files may lack the prefix, or keep TensorFlow's names for norms.
std::vector<std::string> possible_names(const Part& part, const Model& model) {
  std::vector<std::string> names{part.name};
  const std::string module = part.name.substr(0, part.name.rfind('.'));
  if (module.ends_with("LayerNorm"))
    names.push_back(module + (part.name.ends_with("bias") ? ".beta" : ".gamma"));
  const std::string& prefix = model.optional_prefix;
  if (!prefix.empty() && part.name.starts_with(prefix) && !model.family.is_multimodal) {
    for (size_t i = 0, count = names.size(); i < count; ++i)
      names.push_back(names[i].substr(prefix.size()));
  }
  names.insert(names.end(), part.tied_names.begin(), part.tied_names.end());
  for (size_t i = 0, count = names.size(); i < count; ++i)
    std::ranges::copy(names_in_files(model.family, names[i]), std::back_inserter(names));
  return names;
}

[[noreturn]] void refuse_missing(const fs::path& folder, const std::string& name) {
  throw InputError(
      "{} has no tensor {}, which the config calls for; use the config that came with these "
      "weights",
      folder.string(), name);
}

std::string module_of(const Part& part) { return part.name.substr(0, part.name.rfind('.')); }

}  // namespace

SourceModel::SourceModel(ModelChoice choice, const Dataset* dataset)
    : choice_(std::move(choice)),
      config_(choice_.config()),
      side_files_(read_side_files(choice_.folder, choice_.tokenizer.folder)),
      values_(choice_.seed) {
  if (config_.classifier() && !choice_.classes && (dataset != nullptr || !choice_.is_to_train))
    require_head(classifier_class(config_.text("model_type", "")), /*may_classify=*/false);
  if (!choice_.from_scratch) {
    if (!has_weights(choice_.folder)) {
      throw InputError(
          "{} holds no weights: download them with riata-fetch, or start from random "
          "ones with --from-scratch",
          choice_.folder.string());
    }
    stored_ = list_dequantized(choice_.folder);
    for (const StoredTensor& tensor : stored_->tensors()) {
      if (tensor.name.find(".experts.0.") != std::string::npos && !is_of_draft_head(tensor.name))
        config_.unstack_experts();
    }
  }
  if (choice_.adapter || choice_.lora.any()) {
    if (!stored_) throw InputError("LoRA adapts trained weights; leave out --from-scratch");
    adapter_.emplace(choice_);
  }
  const Vocabulary vocabulary(choice_.tokenizer, choice_.folder, dataset,
                              choice_.has_earlier_rules);
  fit_config(vocabulary);
  fit_classifier();
  if (!build()) {
    config_.untie_head();
    if (!build())
      throw InputError("{} stores copies of a tied tensor that differ", choice_.folder.string());
  }
  if (choice_.balancing > 0 && model_.routers == 0)
    throw InputError(
        "--router-aux-loss-coef balances experts, and this model has none; leave it out");
  if (model_.family.is_multimodal && !stored_) {
    throw InputError(
        "--from-scratch makes only a text model, and {} has other towers too; give its text_config "
        "alone",
        choice_.folder.string());
  }
  if (adapter_ && choice_.is_to_train) save_head();
  if (adapter_ && choice_.is_to_train && !choice_.has_earlier_rules) train_token_rows(vocabulary);
  if (adapter_) side_files_["adapter_config.json"] = adapter_->config(model_, choice_.name);
  vocabulary.put_files_in(side_files_);
  // Frozen embeddings can't learn another vocabulary, so with LoRA the model then stays as it is.
  if (!adapter_ || vocabulary.relation() != Relation::kOther)
    vocabulary.update_generation_config(side_files_);
  if (model_.classifier) side_files_.erase("generation_config.json");
  warn_of_losses(vocabulary);
  if (dataset != nullptr) announce(vocabulary);
}

void SourceModel::fit_config(const Vocabulary& vocabulary) {
  const int64_t own_size = config_.text_model().size("vocab_size", 0);
  const int64_t adapters_size = adapter_ ? adapter_->vocabulary_needed() : 0;
  int64_t size = adapters_size;
  if (vocabulary.relation() == Relation::kExtended && (!adapter_ || choice_.is_to_train)) {
    size = std::max<int64_t>(size, vocabulary.tokenizer().vocab_size());
  }
  if (vocabulary.relation() == Relation::kOther && !adapter_) {
    config_.adopt(vocabulary.tokenizer());
    resizes_ = true;
  } else if (size > 0 &&
             size > (own_size > 0 ? own_size : build_model(config_, std::nullopt).vocab_size)) {
    config_.resize_vocabulary(size);
    resizes_ = true;
  }
  if (resizes_) side_files_["config.json"] = config_.dump();
  if (!config_.has("quantization_config")) return;
  Json plain = read_config(side_files_, "config.json");
  plain.erase("quantization_config");
  if (plain.contains("text_config")) plain["text_config"].erase("quantization_config");
  side_files_["config.json"] = dump_config(plain);
}

void SourceModel::fit_classifier() {
  if (!config_.classifier()) return;
  Classifier classifier = *config_.classifier();
  const std::optional<Classifier> stored = choice_.stored_config().classifier();
  has_new_classes_ = stored && stored->classes.names != classifier.classes.names;
  has_new_classes_ =
      has_new_classes_ || (stored && stored->classes.problem != classifier.classes.problem);
  if (has_new_classes_) {
    log::loss("the model's classes, {}, aren't the data's, so its last layer starts afresh",
              abridge(stored->classes.names, 8));
  }
  // transformers can't take a batch without one. TRL makes the same choice.
  if (!stored && fs::exists(choice_.tokenizer.folder / "tokenizer.json")) {
    const SpecialIds ids = Tokenizer(TokenizerFiles(choice_.tokenizer)).special_ids();
    classifier.padding =
        ids.pad.value_or(classifier.padding >= 0 ? classifier.padding : ids.eos.value_or(-1));
  }
  config_.set_classifier(classifier);
  Json described = read_config(side_files_, "config.json");
  classifier.describe_in(described);
  side_files_["config.json"] = dump_config(described);
  if (!adapter_) return;
  Json changes{{"model_type", described["model_type"]}};
  if (described.contains("text_config")) changes["text_config"] = described["text_config"];
  classifier.describe_in(changes);
  changes.erase("model_type");
  side_files_[kClassifierFile] = dump_config(changes);
}

// As PEFT does; and BERT's pooler too, if it starts at random.
void SourceModel::save_head() {
  std::set<std::string> modules;
  for (const auto& weight : model_.weights) {
    const Part& part = weight->parts.front();
    const bool is_pooler = part.name.find(".pooler.") != std::string::npos;
    if (part.place == Part::Place::kBody || part.is_saved ||
        (is_pooler && values_.tensors.contains(&part)))
      continue;
    modules.insert(is_pooler ? "pooler" : part.name.substr(0, part.name.find('.')));
  }
  for (const std::string& module : modules) adapter_.value().save_module(module);
  if (!modules.empty()) build();
}

// LoRA freezes the tables, and a token that the model doesn't know yet needs rows of its own.
void SourceModel::train_token_rows(const Vocabulary& vocabulary) {
  bool has_any = false;
  const bool has_saved_twin = std::ranges::any_of(model_.weights, [](const auto& weight) {
    return weight->parts.front().is_saved && weight->parts.front().origin != nullptr;
  });
  for (const auto& weight : model_.weights) {
    const Part& table = weight->parts.front();
    if (!table.by_token || table.is_saved || table.shape.size() != 2) continue;
    std::set<int64_t> tokens = vocabulary.new_tokens();
    const StoredTensor& stored = *values_.tensors.at(&table);
    if (model_.family.architecture == Architecture::kDecoder) {
      const bool is_head = is_of_language_head(table.name);
      tokens.merge(vocabulary.untrained_in(stored, !is_head, is_head || !table.tied_names.empty()));
    } else if (!tokens.empty()) {
      throw InputError(
          "LoRA can learn new tokens only in a decoder; train the whole model, or keep its "
          "tokenizer");
    }
    // PEFT can't train rows of a table whose tied twin is a module to save.
    if (has_saved_twin && !tokens.empty()) {
      adapter_.value().save_module(module_of(table));
    } else {
      adapter_.value().train_tokens(module_of(table), tokens);
    }
    has_any = has_any || !tokens.empty();
  }
  if (has_any) build();
}

void SourceModel::warn_of_losses(const Vocabulary& vocabulary) const {
  if (const auto keys = config_.unread_keys(); !keys.empty()) {
    log::warning(
        "config.json sets {}, which means nothing to a model of its type, here as in transformers",
        fmt::join(keys, ", "));
  }
  if (!stored_) return;
  std::vector<std::string> unused;
  for (const StoredTensor& tensor : stored_->tensors()) {
    if (model_.family.is_multimodal && is_of_other_tower(tensor.name)) continue;
    if (model_.classifier && is_of_language_head(tensor.name)) continue;
    if (is_of_draft_head(tensor.name)) continue;
    if (!used_.contains(tensor.name) && !is_obsolete_buffer(tensor)) unused.push_back(tensor.name);
  }
  if (!unused.empty()) {
    log::loss("{} of the model's {} tensors go unused, since its config has no place for them: {}",
              unused.size(), stored_->tensors().size(), abridge(unused, 4));
  }
  if (vocabulary.relation() == Relation::kOther && !adapter_) {
    log::loss(
        "the tokenizer isn't the model's own: the embeddings have {} rows, of which {} start "
        "fresh, and a row that is kept may stand for another token",
        model_.vocab_size, new_rows());
  }
}

void SourceModel::announce(const Vocabulary& vocabulary) const {
  if (!stored_) return;
  int64_t in_other_towers = 0;
  int64_t quantized = 0;
  const char* format = "FP8";
  for (const StoredTensor& tensor : stored_->tensors()) {
    if (tensor.quantized) ++quantized;
    if (tensor.quantized && tensor.quantized->is_mxfp4()) format = "MXFP4";
    if (tensor.quantized && tensor.quantized->levels) format = "4 bits";
    if (model_.family.is_multimodal && is_of_other_tower(tensor.name))
      in_other_towers += tensor.count();
  }
  if (quantized > 0 && !choice_.nf4)
    log::info(
        "{} matrices are stored in {}; they are dequantised, and the tuned model isn't quantised "
        "again",
        quantized, format);
  if (adapter_ && model_.routers > 0 && adapter_->lora().parameters.empty())
    log::info("LoRA leaves the experts as they are; --lora-target-parameters adapts them too");
  if (in_other_towers > 0)
    log::info(
        "only the text model is trained; the {} parameters of the other towers stay as they are",
        log::count(in_other_towers));
  if (std::ranges::any_of(stored_->tensors(), is_of_draft_head, &StoredTensor::name))
    log::info("the head for speculative decoding, mtp, isn't trained, and stays as it is");
  if (new_rows() > 0) {
    log::info(
        "the embeddings grow from {} to {} rows, and new ones start at the mean of the others",
        model_.vocab_size - new_rows(), model_.vocab_size);
  }
  std::set<int64_t> tokens;
  for (const auto& weight : model_.weights)
    tokens.insert(weight->trained_tokens.begin(), weight->trained_tokens.end());
  if (tokens.empty()) return;
  log::info("beside LoRA, the embeddings of new or untrained tokens are trained: {}",
            vocabulary.spell(tokens));
}

int64_t SourceModel::new_rows() const {
  const StoredTensor& table = *values_.tensors.at(&model_.weights.front()->parts.front());
  return std::max<int64_t>(model_.vocab_size - table.shape[0], 0);
}

bool SourceModel::build() {
  values_ = FirstValues(choice_.seed);
  aliases_.clear();
  model_ = build_model(config_, adapter_ ? std::optional(adapter_->lora()) : std::nullopt);
  values_.has_transposed_weights = model_.family.has_transposed_weights;
  bool ties_hold = true;
  for (const auto& weight : model_.weights) {
    for (const Part& part : weight->parts) {
      if (!part.is_lora && stored_) ties_hold = match_in_base(part) && ties_hold;
    }
  }
  for (const auto& weight : model_.weights) {
    for (const Part& part : weight->parts) {
      if (weight->trained && adapter_ && adapter_->stored() != nullptr) match_in_adapter(part);
      if (!choice_.is_to_train && part.place != Part::Place::kBody &&
          !values_.tensors.contains(&part)) {
        throw InputError("{} has no {}, so it is no classifier yet; train it with --task classify",
                         choice_.name, part.name);
      }
    }
    weight->trained = weight->trained && (adapter_ || choice_.is_to_train);
  }
  if (choice_.nf4) quantize_base(model_);
  return ties_hold;
}

void SourceModel::check(const StoredTensor& tensor, const Part& part,
                        const fs::path& folder) const {
  Shape shape = tensor.shape;
  if (((part.by_token && resizes_) || !part.tokens.empty()) && tensor.count() > 0 && !shape.empty())
    shape[0] = part.shape[0];
  if (shape != part.shape) {
    throw InputError(
        "{}: {} has shape {}, but the config makes it {}; use the config that came "
        "with these weights",
        folder.string(), tensor.name, tensor.shape, part.shape);
  }
  if (!is_convertible(tensor.dtype)) {
    throw InputError(
        "{}: {} is {}; Riata takes only unquantised weights, or FP8 or MXFP4 with scales",
        folder.string(), tensor.name, name_of(tensor.dtype));
  }
}

bool SourceModel::match_in_base(const Part& part) {
  for (const std::string& name : possible_names(part, model_)) {
    const StoredTensor* tensor = stored_.value().find(name);
    if (tensor == nullptr) continue;
    used_.insert(name);
    if (part.place == Part::Place::kClasses &&
        (has_new_classes_ || (adapter_ && tensor->shape != part.shape)))
      continue;
    check(*tensor, part, choice_.folder);
    const StoredTensor* first = values_.tensors.emplace(&part, tensor).first->second;
    if (first == tensor) continue;
    if (!look_alike(*first, *tensor)) return false;
    aliases_[name] = first->name;
  }
  if (part.origin != nullptr) values_.tensors.emplace(&part, values_.tensors.at(part.origin));
  if (!values_.tensors.contains(&part) && part.place == Part::Place::kBody)
    refuse_missing(choice_.folder, part.name);
  return true;
}

// It may lack trained rows, and modules to save, that this run is the first to ask for.
void SourceModel::match_in_adapter(const Part& part) {
  const StoredTensor* tensor = adapter_.value().stored()->find(stored_name(part));
  if (tensor == nullptr && part.is_lora && part.tokens.empty())
    refuse_missing(choice_.adapter.value(), part.name);
  if (tensor == nullptr || (part.place == Part::Place::kClasses && has_new_classes_)) return;
  check(*tensor, part, choice_.adapter.value());
  values_.tensors[&part] = tensor;
  if (!part.tokens.empty())
    values_.stored_tokens[&part] = adapter_.value().stored_tokens(module_of(*part.origin));
}

// Compares both ends and the middle, so that no rank has to read all of a large table.
bool SourceModel::look_alike(const StoredTensor& a, const StoredTensor& b) {
  const int64_t count = std::min<int64_t>(a.count(), 1 << 14);
  const auto sample = [&](const StoredTensor& tensor, int64_t first) {
    std::vector<float> values(count);
    reader_.read(tensor, first, count, DType::kF32, values.data());
    return hash_bytes(values.data(), values.size() * sizeof(float));
  };
  const int64_t last = a.count() - count;
  return a.shape == b.shape &&
         std::ranges::all_of(std::array<int64_t, 3>{0, last / 2, last},
                             [&](int64_t first) { return sample(a, first) == sample(b, first); });
}

std::string SourceModel::stored_name(const Part& part) const {
  if (part.is_saved) return std::string(kPeftPrefix) + part.name;
  const auto found = values_.tensors.find(&part);
  return found == values_.tensors.end() ? part.name : found->second->name;
}

Settings SourceModel::fingerprint() const {
  Settings settings{{"the model's config", to_hex(hash_text(config_.dump()))},
                    {kWeightsSetting, stored_ ? fingerprint_weights(*stored_) : "random"},
                    {kAdapterSetting, "unset"}};
  if (!choice_.has_earlier_rules) settings.emplace(kVocabularySetting, "2");
  if (adapter_ && adapter_->stored() != nullptr) {
    settings[kAdapterSetting] = fingerprint_weights(*adapter_->stored());
  }
  return settings;
}

CheckpointInfo SourceModel::export_info() const {
  CheckpointInfo info;
  if (stored_) info.base = describe_base_model(choice_.name, choice_.folder, *stored_);
  if (model_.classifier && info.base) std::erase_if(info.base->tensors, is_of_language_head);
  if (adapter_) return info;
  for (const auto& weight : model_.weights) {
    const Part& part = weight->parts.front();
    if (stored_ && !values_.tensors.contains(&part))
      info.export_dtypes[part.name] =
          values_.tensors.at(&model_.weights.front()->parts.front())->dtype;
  }
  info.aliases = aliases_;
  for (const auto& [part, tensor] : values_.tensors)
    info.export_dtypes[tensor->name] = tensor->dtype;
  return info;
}

}  // namespace riata
