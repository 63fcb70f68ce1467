#include "pretrained/adapter.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "store/lora_config.h"
#include "store/model_folder.h"

namespace riata {
namespace {

constexpr int64_t kDefaultRank = 8;
constexpr double kDefaultAlpha = 8;

Catalog list_adapter(const fs::path& folder) {
  const auto files = std::make_shared<Files>(std::vector{folder}, 0);
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (const auto file = files->find(name)) return list_weights(files, *file);
  }
  throw InputError("{} has no adapter_model.safetensors; name a PEFT adapter's folder",
                   folder.string());
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

std::string last_word(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// "all-linear" is spelt out, as PEFT does when it saves an adapter. In a multimodal model, the end
// of a name would also pick layers of the other towers, and with experts, PEFT would take it for
// one of their stacks.
std::vector<std::string> target_names(const Model& model) {
  const bool in_full = model.family.is_multimodal || model.routers > 0;
  if (!in_full && std::ranges::count(model.lora_targets, "all-linear") == 0)
    return model.lora_targets;
  std::vector<std::string> names;
  for (const auto& weight : model.weights) {
    const std::string& name = weight->parts.front().name;
    if (!name.ends_with(".lora_B.weight")) continue;  // an A may hold several modules
    const std::string module =
        name.substr(kPeftPrefix.size(), name.rfind(".lora_") - kPeftPrefix.size());
    if (!wraps_experts(module)) add_once(names, in_full ? module : last_word(module));
  }
  return names;
}

std::vector<std::string> saved_in_full(const Model& model) {
  std::vector<std::string> names;
  for (const auto& weight : model.weights) {
    for (const Part& part : weight->parts) {
      if (part.is_saved) add_once(names, part.name.substr(0, part.name.rfind('.')));
    }
  }
  return names;
}

}  // namespace

Adapter::Adapter(const ModelChoice& choice)
    : lora_{.rank = choice.lora.rank.value_or(kDefaultRank),
            .alpha = choice.lora.alpha.value_or(kDefaultAlpha),
            .targets = choice.lora.targets,
            .saved_modules = choice.lora.saved_modules,
            .parameters = choice.lora.parameters,
            .is_rank_stabilised = choice.lora.rank_stabilised.value_or(false),
            .is_dora = choice.lora.dora.value_or(false),
            .rank_pattern = choice.lora.rank_pattern,
            .alpha_pattern = choice.lora.alpha_pattern} {
  if (choice.adapter) read(*choice.adapter, choice.lora);
  lora_.dropout = choice.lora.dropout.value_or(lora_.dropout);
}

void Adapter::read(const fs::path& folder, const LoraChoice& asked) {
  const fs::path path = folder / "adapter_config.json";
  const ModelConfig config(path);
  const Json json = read_json(path);
  check_lora_config(json, LoraUse::kLoad, path);
  lora_.rank = config.size("r", kDefaultRank);
  lora_.alpha = config.real("lora_alpha", kDefaultAlpha);
  if (asked.rank.value_or(lora_.rank) != lora_.rank)
    config.refuse("r", "and --lora-r differs; leave that out");
  if (asked.alpha.value_or(lora_.alpha) != lora_.alpha)
    config.refuse("lora_alpha", "and --lora-alpha differs; leave that out");
  if (!asked.targets.empty() || !asked.parameters.empty()) {
    throw InputError("--adapter brings its own targets; leave {} out",
                     asked.targets.empty() ? "--lora-target-parameters" : "--lora-targets");
  }
  lora_.is_stored = true;
  if (config.has("target_parameters")) lora_.parameters = config.texts("target_parameters", 0);
  lora_.has_earlier_layout = has_earlier_expert_layout(json);
  lora_.dropout = config.dropout("lora_dropout", 0);
  const auto take = [&]<typename T>(T& setting, T value, bool is_asked, const char* key) {
    if (is_asked && setting != value) config.refuse(key, "and the option differs; leave that out");
    setting = std::move(value);
  };
  take(lora_.is_rank_stabilised, config.flag("use_rslora", false),
       asked.rank_stabilised.has_value(), "use_rslora");
  take(lora_.is_dora, config.flag("use_dora", false), asked.dora.has_value(), "use_dora");
  for (const auto& [key, patterns] :
       {std::pair("rank_pattern", &lora_.rank_pattern), {"alpha_pattern", &lora_.alpha_pattern}}) {
    take(*patterns, read_patterns(json.value(key, Json()), path.string() + ": " + key),
         !patterns->empty(), key);
  }
  for (const StoredTensor& tensor : stored_.emplace(list_adapter(folder)).tensors())
    add_stored(tensor, json, folder);
  if (lora_.targets.empty() && lora_.parameters.empty())
    throw InputError("the adapter in {} holds no LoRA tensors", folder.string());
  std::ranges::sort(lora_.targets);
}

// The tensors say which modules are targets, whatever pattern chose them.
void Adapter::add_stored(const StoredTensor& tensor, const Json& config, const fs::path& folder) {
  const std::string name =
      tensor.name.starts_with(kPeftPrefix) ? tensor.name.substr(kPeftPrefix.size()) : "";
  if (name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight")) {
    const std::string module = name.substr(0, name.rfind(".lora_"));
    if (!wraps_experts(module) || lora_.parameters.empty()) add_once(lora_.targets, module);
    return;
  }
  if (lora_.is_dora && name.ends_with(kMagnitudeSuffix)) return;
  if (name.ends_with(kTrainedRowsSuffix)) {
    const std::string table = name.substr(0, name.size() - kTrainedRowsSuffix.size());
    const auto& tokens = stored_tokens_[table] = lora_.tokens_by_table[table] =
        trained_tokens(config, table, tensor.shape);
    vocabulary_needed_ = std::max(vocabulary_needed_, std::ranges::max(tokens) + 1);
    return;
  }
  Json saved = config.value("modules_to_save", Json());
  if (config.value("task_type", Json()) == "SEQ_CLS" && !saved.is_array())
    saved = {"classifier", "score"};
  for (const Json& module : saved) {
    if (!module.is_string() || name.find(module.get<std::string>() + ".") == std::string::npos)
      continue;
    const std::string kind = last_word(name.substr(0, name.rfind('.')));
    if ((kind == "lm_head" || std::ranges::count(kTokenTables, kind) > 0) &&
        tensor.shape.size() == 2)
      vocabulary_needed_ = std::max(vocabulary_needed_, tensor.shape[0]);
    // Older versions of PEFT also took "norm" for "input_layernorm".
    const bool is_whole_word =
        ("." + name).find("." + module.get<std::string>() + ".") != std::string::npos;
    return add_once(lora_.saved_modules, is_whole_word ? module.get<std::string>() : kind);
  }
  throw InputError(
      "{} holds {}, but Riata loads only LoRA on linear layers, modules to save and trained "
      "tokens; merge the adapter "
      "into its base model first",
      folder.string(), tensor.name);
}

void Adapter::train_tokens(const std::string& table, const std::set<int64_t>& tokens) {
  if (tokens.empty()) return;
  std::vector<int64_t>& trained = lora_.tokens_by_table[table];
  const std::set<int64_t> before(trained.begin(), trained.end());
  std::ranges::set_difference(tokens, before, std::back_inserter(trained));
}

std::string Adapter::config(const Model& model, const std::string& base_name) const {
  Json task;
  if (model.family.architecture == Architecture::kDecoder) task = "CAUSAL_LM";
  if (model.family.architecture == Architecture::kEncoderDecoder) task = "SEQ_2_SEQ_LM";
  if (model.classifier) task = "SEQ_CLS";
  const auto number = [](double value) {
    return value == std::floor(value) ? Json(std::llround(value)) : Json(value);
  };
  Json config{{"peft_type", "LORA"},
              {"task_type", task},
              {"base_model_name_or_path", base_name},
              {"inference_mode", true},
              {"r", lora_.rank},
              {"lora_alpha", number(lora_.alpha)},
              {"lora_dropout", lora_.dropout},
              {"use_rslora", lora_.is_rank_stabilised},
              {"target_modules", target_names(model)},
              {"bias", "none"},
              {"fan_in_fan_out", model.family.has_transposed_weights}};
  if (lora_.is_dora) config["use_dora"] = true;
  for (const auto& [pattern, rank] : lora_.rank_pattern)
    config["rank_pattern"][pattern] = number(rank);
  for (const auto& [pattern, alpha] : lora_.alpha_pattern)
    config["alpha_pattern"][pattern] = number(alpha);
  if (!lora_.parameters.empty()) {
    config["target_parameters"] = lora_.parameters;
    config["peft_version"] = lora_.has_earlier_layout ? "0.18.0" : "0.19.0";
  }
  if (!lora_.saved_modules.empty()) {
    config["modules_to_save"] =
        model.family.is_multimodal ? saved_in_full(model) : lora_.saved_modules;
  }
  for (const auto& weight : model.weights) {
    const std::string& name = weight->parts.front().name;
    if (weight->trained_rows != nullptr)
      config["trainable_token_indices"][last_word(name.substr(0, name.rfind('.')))] =
          weight->trained_tokens;
  }
  return dump_json(config) + "\n";
}

}  // namespace riata
