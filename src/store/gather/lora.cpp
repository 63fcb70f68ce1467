#include "store/gather/lora.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "model/facts.h"
#include "store/gather/config.h"
#include "store/gather/names.h"
#include "store/lora_config.h"

namespace riata {
namespace {

bool is_lora_part(std::string_view part) {
  return part == "lora_A" || part == "lora_B" || part == "lora_embedding_A" ||
         part == "lora_embedding_B" || part == "lora_magnitude_vector";
}

// "x.q_proj.lora_A.default.weight" is module "x.q_proj", role "lora_A", adapter "default" and
// rest "weight". An ordinary tensor has only a rest.
struct PeftName {
  std::vector<std::string> module;
  std::string role;
  std::string adapter;
  std::vector<std::string> rest;
};

PeftName parse_name(std::string_view name) {
  if (const size_t start = name.find(kPeftPrefix); start != std::string_view::npos) {
    name.remove_prefix(start + kPeftPrefix.size());
  }
  const std::vector<std::string> parts = split_name(name);
  const auto role = std::ranges::find_if(parts, [](std::string_view part) {
    return is_lora_part(part) || part == "modules_to_save" || part == "original_module";
  });
  if (role == parts.end()) return {.rest = parts};
  PeftName parsed{{parts.begin(), role}, *role, "", {role + 1, parts.end()}};
  if (parsed.role != "original_module" && !parsed.rest.empty() && parsed.rest[0] != "weight" &&
      parsed.rest[0] != "bias") {
    parsed.adapter = parsed.rest[0];
    parsed.rest.erase(parsed.rest.begin());
  }
  return parsed;
}

std::string choose_adapter(const std::vector<PeftName>& names) {
  std::set<std::string> adapters;
  for (const PeftName& name : names) {
    if (is_lora_part(name.role)) adapters.insert(name.adapter);
  }
  if (adapters.size() == 1) return *adapters.begin();
  const std::string all = abridge({adapters.begin(), adapters.end()});
  if (!adapters.contains("default")) {
    throw InputError("the checkpoint holds several adapters ({}), and none is named default", all);
  }
  log::loss("the checkpoint holds several adapters ({}); only default is gathered", all);
  return "default";
}

void add_tensor(LoraCheckpoint& lora, const PeftName& name, StoredTensor tensor) {
  std::vector<std::string> parts = name.module;
  const bool is_magnitude = name.role == "lora_magnitude_vector";
  if (is_lora_part(name.role)) parts.push_back(name.role);
  if (!is_magnitude) parts.insert(parts.end(), name.rest.begin(), name.rest.end());
  tensor.name = join_name(parts);

  if (tensor.name.ends_with(kTrainedRowsSuffix)) {
    const std::string table = tensor.name.substr(0, tensor.name.size() - kTrainedRowsSuffix.size());
    lora.trained_rows[table] = std::move(tensor);
  } else if (!is_lora_part(name.role)) {
    const std::string key = tensor.name;
    std::erase(parts, "base_layer");
    std::erase(parts, "token_adapter");
    tensor.name = join_name(parts);
    lora.weights.push_back({std::move(tensor), key, name.role == "modules_to_save"});
  } else if (is_magnitude || parts.back() == "bias") {
    lora.extras.push_back(std::move(tensor));
  } else {
    LoraCheckpoint::Target& target = lora.targets[join_name(name.module)];
    target.is_embedding = name.role.starts_with("lora_embedding");
    (name.role.ends_with('A') ? target.a : target.b) = std::move(tensor);
  }
}

void check_targets(const LoraCheckpoint& lora) {
  for (const auto& [module, target] : lora.targets) {
    if (!target.a || !target.b) throw InputError("the checkpoint has half of {}'s LoRA", module);
    const Shape& a = target.a->shape;
    const Shape& b = target.b->shape;
    if (a.size() < 2 || b.size() < 2 || a[0] != b[1] || target.a->count() == 0) {
      throw InputError(
          "the LoRA matrices of {} have the shapes [{}] and [{}], so they were saved while "
          "sharded; gather the training checkpoint itself",
          module, fmt::join(a, ", "), fmt::join(b, ", "));
    }
  }
}

// Short names such as "q_proj" where they pick exactly the targets, and otherwise full names.
std::vector<std::string> name_targets(const LoraCheckpoint& lora,
                                      const std::vector<std::string>& modules) {
  std::set<std::string> leaves;
  std::vector<std::string> full;
  for (const auto& [module, target] : lora.targets) {
    leaves.insert(split_name(module).back());
    full.push_back(module);
  }
  const auto picked = std::ranges::count_if(modules, [&](const std::string& module) {
    return leaves.contains(split_name(module).back());
  });
  return picked == std::ssize(full) ? std::vector(leaves.begin(), leaves.end()) : full;
}

bool has_transposed_layers(const Json& model_config) {
  return facts_of(setting<std::string>(model_config, "model_type", "")).has_transposed_weights;
}

Json task_type(const Json& model_config) {
  const auto classes = setting<std::vector<std::string>>(model_config, "architectures", {});
  if (setting(model_config, "is_encoder_decoder", false)) return "SEQ_2_SEQ_LM";
  const std::string name = classes.empty() ? "" : classes.front();
  if (is_classifier(name)) return "SEQ_CLS";
  if (name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel")) return "CAUSAL_LM";
  return nullptr;
}

Json derive_config(const LoraCheckpoint& lora, const Json& model_config,
                   const std::vector<std::string>& modules) {
  const int64_t rank = lora.targets.begin()->second.a->shape[0];
  Json other_ranks = Json::object();
  for (const auto& [module, target] : lora.targets) {
    if (target.a->shape[0] != rank) other_ranks[module] = target.a->shape[0];
  }
  std::set<std::string> saved_modules;
  bool has_biases = false;
  const bool adapter_only = !lora.holds_base_model();
  for (const auto& [tensor, key, trained] : lora.weights) {
    if (trained || (adapter_only && key == tensor.name && key.ends_with(".weight"))) {
      saved_modules.insert(key.substr(0, key.rfind('.')));
    }
  }
  for (const auto& [tensor, key, trained] : lora.weights) {
    has_biases = has_biases || (adapter_only && key.ends_with(".bias") &&
                                !saved_modules.contains(key.substr(0, key.rfind('.'))));
  }
  Json config{{"peft_type", "LORA"},
              {"task_type", task_type(model_config)},
              {"inference_mode", true},
              {"r", rank},
              {"rank_pattern", other_ranks},
              {"target_modules", name_targets(lora, modules)},
              {"modules_to_save", saved_modules.empty() ? Json() : Json(saved_modules)},
              {"bias", has_biases ? "all" : "none"},
              {"fan_in_fan_out", has_transposed_layers(model_config)}};
  for (const StoredTensor& extra : lora.extras) {
    config[extra.name.ends_with(".bias") ? "lora_bias" : "use_dora"] = true;
  }
  return config;
}

// The value for `module` of a setting that a pattern may override, such as alpha.
double setting_for(const Json& config, const char* key, const char* patterns,
                   const std::string& module) {
  return pattern_value(read_patterns(setting(config, patterns, Json()), patterns), module)
      .value_or(config.at(key).get<double>());
}

float scale_of(const Json& config, const std::string& name, int64_t rank) {
  const auto size = static_cast<double>(rank);
  return static_cast<float>(setting_for(config, "lora_alpha", "alpha_pattern", name) /
                            (setting(config, "use_rslora", false) ? std::sqrt(size) : size));
}

// PEFT wraps the module once for each stack that it targets, the first one innermost.
ExpertStack stack_of(const std::string& module, const std::string& experts, const Json& config) {
  std::vector<ExpertStack> targeted;
  for (const ExpertStack& stack : expert_stacks()) {
    const auto names = [&](const std::string& target) {
      return is_named_by(fmt::format("{}.{}", experts, stack.name), target);
    };
    if (std::ranges::any_of(setting<std::vector<std::string>>(config, "target_parameters", {}),
                            names))
      targeted.push_back(stack);
  }
  if (targeted.size() < (module == experts ? 1U : 2U)) {
    throw InputError(
        "target_parameters doesn't say which stack {} adapts; give the adapter's own "
        "adapter_config.json",
        module);
  }
  return module == experts ? targeted.back() : targeted.front();
}

}  // namespace

bool LoraCheckpoint::holds_base_model() const {
  std::set<std::string_view> names;
  for (const Weight& weight : weights) names.insert(weight.tensor.name);
  return std::ranges::all_of(targets, [&](const auto& target) {
    const std::string& module = target.first;
    return names.contains(wraps_experts(module)
                              ? module.substr(0, module.rfind(".experts")) + ".experts.down_proj"
                              : module + ".weight");
  });
}

std::optional<LoraCheckpoint> find_lora(const std::vector<StoredTensor>& tensors) {
  std::vector<PeftName> names;
  names.reserve(tensors.size());
  for (const StoredTensor& tensor : tensors) names.push_back(parse_name(tensor.name));
  const bool has_lora =
      std::ranges::any_of(names, [](const PeftName& name) { return name.role.ends_with('A'); });
  for (const StoredTensor& tensor : tensors) {
    if (tensor.name.find(has_lora ? "trainable_tokens" : ".base_layer.") == std::string::npos ||
        tensor.name.ends_with(kTrainedRowsSuffix)) {
      continue;
    }
    throw InputError("{} comes from a PEFT method other than LoRA, which isn't supported",
                     tensor.name);
  }
  if (!has_lora) return std::nullopt;

  const std::string adapter = choose_adapter(names);
  LoraCheckpoint lora;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const PeftName& name = names[i];
    if (name.role == "original_module" || (!name.role.empty() && name.adapter != adapter)) continue;
    add_tensor(lora, name, tensors[i]);
  }
  // Some releases of PEFT also save a trained module under its plain name.
  std::set<std::string> trained;
  for (const auto& weight : lora.weights) {
    if (weight.trained) trained.insert(weight.key);
  }
  std::erase_if(lora.weights, [&](const auto& weight) {
    return !weight.trained && trained.contains(weight.key);
  });
  if (lora.targets.empty()) throw InputError("the adapter {} has no LoRA matrices", adapter);
  check_targets(lora);
  return lora;
}

void complete_adapter_config(Json& config, const LoraCheckpoint& lora, std::optional<double> alpha,
                             const Json& model_config, const std::vector<std::string>& modules) {
  if (config.contains("lora_alpha")) {
    if (alpha && *alpha != config["lora_alpha"].get<double>()) {
      throw InputError("--lora-alpha is {} but adapter_config.json says {}; drop the flag", *alpha,
                       config["lora_alpha"].get<double>());
    }
  } else if (alpha) {
    config["lora_alpha"] = *alpha == std::floor(*alpha) ? Json(std::lround(*alpha)) : Json(*alpha);
  } else {
    throw InputError(
        "the checkpoint holds LoRA tensors, which don't record their alpha; give --lora-alpha as "
        "in training, or put adapter_config.json beside the shards");
  }
  // An A of experts holds the ranks of them all.
  if (std::ranges::any_of(lora.targets,
                          [](const auto& target) { return wraps_experts(target.first); })) {
    if (config.contains("r")) return;
    throw InputError(
        "the checkpoint holds LoRA on experts; put its adapter_config.json beside the shards");
  }
  const Json derived = derive_config(lora, model_config, modules);
  if (!config.contains("r")) {
    for (const auto& entry : derived.items()) config.emplace(entry.key(), entry.value());
  } else if (setting(config, "rank_pattern", Json()).empty() &&
             (config["r"] != derived["r"] || !derived["rank_pattern"].empty())) {
    throw InputError(
        "adapter_config.json says r is {}, which doesn't fit the tensors (rank {}); it belongs to "
        "another run",
        config["r"].dump(), derived["r"].dump());
  }
}

std::vector<StoredTensor> adapter_tensors(const LoraCheckpoint& lora, const Json& config) {
  std::vector<StoredTensor> tensors = lora.extras;
  for (const auto& [module, target] : lora.targets) {
    tensors.push_back(*target.a);
    tensors.push_back(*target.b);
  }
  for (const auto& [table, rows] : lora.trained_rows) tensors.push_back(rows);
  const bool adapter_only = !lora.holds_base_model();
  const auto biases = setting<std::string>(config, "bias", "none");
  for (const auto& [tensor, key, trained] : lora.weights) {
    const bool in_target = key != tensor.name;
    const bool trained_bias =
        key.ends_with(".bias") && (biases == "all" || (biases == "lora_only" && in_target));
    if (!adapter_only && !trained && !trained_bias) continue;
    tensors.push_back(tensor);
    tensors.back().name = key;
  }
  for (StoredTensor& tensor : tensors) tensor.name.insert(0, kPeftPrefix);
  return tensors;
}

LoraUpdate lora_update(const LoraCheckpoint& lora, const std::string& module,
                       const StoredTensor& weight, const Json& config, const Json& model_config) {
  std::optional<StoredTensor> magnitude;
  for (const StoredTensor& extra : lora.extras) {
    if (!extra.name.ends_with(kMagnitudeSuffix))
      throw InputError("--merge doesn't support lora_bias ({}); write the adapter instead",
                       extra.name);
    if (extra.name == module + std::string(kMagnitudeSuffix)) magnitude = extra;
  }
  const LoraCheckpoint::Target& target = lora.targets.at(module);
  const Shape plain{target.b->shape[0], target.a->shape[1]};
  const Shape turned{plain[1], plain[0]};
  if (target.a->shape.size() != 2 || target.b->shape.size() != 2 || !is_convertible(weight.dtype) ||
      (weight.shape != plain && weight.shape != turned)) {
    throw InputError(
        "{} is {} [{}], which can't take a LoRA update of [{}]; check --model, or if the weights "
        "are quantised, write the adapter and then merge that into an unquantised --model",
        weight.name, name_of(weight.dtype), fmt::join(weight.shape, ", "), fmt::join(plain, ", "));
  }
  if (magnitude && (magnitude->count() != plain[0] || target.is_embedding))
    throw InputError(
        "--merge takes DoRA only on linear layers, unlike {}; write the adapter instead", module);
  // Only for a square weight does the shape leave the orientation open.
  const bool by_convention = target.is_embedding || (!model_config.contains("model_type")
                                                         ? setting(config, "fan_in_fan_out", false)
                                                         : has_transposed_layers(model_config) &&
                                                               !module.ends_with("lm_head"));
  return {.a = *target.a,
          .b = *target.b,
          .scale = scale_of(config, module, target.a->shape[0]),
          .transposed = plain == turned ? by_convention : weight.shape == turned,
          .magnitude = magnitude};
}

std::map<std::string, LoraUpdate> expert_updates(
    const LoraCheckpoint& lora, const std::string& module,
    const std::function<const StoredTensor*(const std::string&)>& find, const Json& config,
    const Json& model_config) {
  const std::string experts = module.substr(0, module.rfind(".experts")) + ".experts";
  const ExpertStack stack = stack_of(module, experts, config);
  const std::string whole = fmt::format("{}.{}", experts, stack.name);
  const LoraCheckpoint::Target& target = lora.targets.at(module);
  const auto rank =
      std::max<int64_t>(std::llround(setting_for(config, "r", "rank_pattern", whole)), 1);
  LoraUpdate update{
      *target.a, *target.b, scale_of(config, whole, rank),
      has_earlier_expert_layout(config) ||
          facts_of(setting<std::string>(model_config, "model_type", "")).has_transposed_experts,
      target.a->shape[0] / rank};
  Shape shape{update.experts, update.b.shape[0], update.a.shape[1]};
  if (update.transposed) std::swap(shape[1], shape[2]);
  const auto require = [&](const StoredTensor* tensor, const Shape& wanted) {
    if (tensor != nullptr && tensor->shape == wanted && is_convertible(tensor->dtype) &&
        update.experts * rank == update.a.shape[0] && update.a.shape.size() == 2 &&
        update.b.shape.size() == 2)
      return;
    throw InputError(
        "the adapter's {} is for experts of [{}], which the model doesn't have; check --model",
        whole, fmt::join(shape, ", "));
  };
  const auto single = [&](int64_t expert, const auto& spellings) {
    const auto name = [&](size_t i) {
      return fmt::format("{}.{}.{}.weight", experts, expert, spellings.at(i));
    };
    return name(find(name(0)) != nullptr ? 0 : 1);
  };
  if (find(whole) != nullptr || update.experts == 0 ||
      find(single(update.experts, stack.singles[0])) != nullptr) {
    require(find(whole), shape);
    return {{whole, update}};
  }
  std::map<std::string, LoraUpdate> updates;
  const int64_t rows = shape[1] / std::ssize(stack.singles);
  for (int64_t expert = 0; expert < update.experts; ++expert) {
    for (const auto& spellings : stack.singles) {
      require(find(single(expert, spellings)), {rows, shape[2]});
      updates.emplace(single(expert, spellings), update);
      update.first_row += rows;
    }
  }
  return updates;
}

}  // namespace riata
