#include "pretrained/adapter.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "store/lora_config.h"
#include "store/model_folder.h"

namespace riata {
namespace {

constexpr int64_t kDefaultRank = 8;
constexpr double kDefaultAlpha = 8;
constexpr std::string_view kPrefix = "base_model.model.";

Catalog list_adapter(const fs::path& folder) {
  const auto files = std::make_shared<Files>(std::vector{folder}, 0);
  for (const char* name : {"adapter_model.safetensors", "adapter_model.bin"}) {
    if (const auto file = files->find(name)) return list_weights(files, *file);
  }
  throw InputError("{} has no adapter_model.safetensors; name a PEFT adapter's folder",
                   folder.string());
}

// The tensors say which modules are targets, whatever pattern chose them.
std::vector<std::string> modules_in(const Catalog& stored, const fs::path& folder) {
  std::vector<std::string> modules;
  for (const StoredTensor& tensor : stored.tensors()) {
    const std::string& name = tensor.name;
    const bool is_a = name.ends_with(".lora_A.weight");
    if (!name.starts_with(kPrefix) || !(is_a || name.ends_with(".lora_B.weight"))) {
      throw InputError(
          "{} holds {}, but Riata loads only LoRA on linear layers; merge the adapter "
          "into its base model first",
          folder.string(), name);
    }
    modules.push_back(name.substr(kPrefix.size(), name.rfind(".lora_") - kPrefix.size()));
  }
  if (modules.empty()) throw InputError("the adapter in {} holds no tensors", folder.string());
  std::ranges::sort(modules);
  modules.erase(std::ranges::unique(modules).begin(), modules.end());
  return modules;
}

// "all-linear" is spelt out, as PEFT does when it saves an adapter.
std::vector<std::string> target_names(const Model& model) {
  if (std::ranges::find(model.lora_targets, "all-linear") == model.lora_targets.end()) {
    return model.lora_targets;
  }
  std::vector<std::string> names;
  for (const auto& weight : model.weights) {
    const std::string& name = weight->parts.front().name;
    if (!name.ends_with(".lora_B.weight")) continue;  // an A may hold several modules
    const std::string module = name.substr(0, name.rfind(".lora_"));
    const std::string end = module.substr(module.rfind('.') + 1);
    if (std::ranges::find(names, end) == names.end()) names.push_back(end);
  }
  return names;
}

}  // namespace

Adapter::Adapter(const ModelChoice& choice)
    : lora_{.rank = choice.lora.rank.value_or(kDefaultRank), .targets = choice.lora.targets},
      alpha_(choice.lora.alpha.value_or(kDefaultAlpha)) {
  if (choice.adapter) read(*choice.adapter, choice.lora);
  lora_.dropout = choice.lora.dropout.value_or(lora_.dropout);
  const auto rank = static_cast<double>(lora_.rank);
  lora_.scale = alpha_ / (rank_stabilised_ ? std::sqrt(rank) : rank);
}

void Adapter::read(const fs::path& folder, const LoraChoice& asked) {
  const fs::path path = folder / "adapter_config.json";
  const ModelConfig config(path);
  check_lora_config(read_json(path), LoraUse::kLoad, path);
  lora_.rank = config.size("r", kDefaultRank);
  alpha_ = config.real("lora_alpha", kDefaultAlpha);
  if (asked.rank.value_or(lora_.rank) != lora_.rank)
    config.refuse("r", "and --lora-r differs; leave that out");
  if (asked.alpha.value_or(alpha_) != alpha_)
    config.refuse("lora_alpha", "and --lora-alpha differs; leave that out");
  if (!asked.targets.empty())
    throw InputError("--adapter brings its own targets; leave --lora-targets out");
  lora_.dropout = config.dropout("lora_dropout", 0);
  rank_stabilised_ = config.flag("use_rslora", false);
  lora_.targets = modules_in(stored_.emplace(list_adapter(folder)), folder);
}

std::string Adapter::config(const Model& model, const std::string& base_name) const {
  Json task;
  if (model.family.architecture == Architecture::kDecoder) task = "CAUSAL_LM";
  if (model.family.architecture == Architecture::kEncoderDecoder) task = "SEQ_2_SEQ_LM";
  const Json config{
      {"peft_type", "LORA"},
      {"task_type", task},
      {"base_model_name_or_path", base_name},
      {"inference_mode", true},
      {"r", lora_.rank},
      {"lora_alpha", alpha_ == std::floor(alpha_) ? Json(std::llround(alpha_)) : Json(alpha_)},
      {"lora_dropout", lora_.dropout},
      {"use_rslora", rank_stabilised_},
      {"target_modules", target_names(model)},
      {"bias", "none"},
      {"fan_in_fan_out", model.family.has_transposed_weights}};
  return dump_json(config) + "\n";
}

}  // namespace riata
