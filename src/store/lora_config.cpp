#include "store/lora_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "text/tokenization/pattern.h"

namespace riata {
namespace {

enum class Support : uint8_t { kImplemented, kHarmless, kRefused };

struct Row {
  Support support;
  std::vector<std::string_view> keys;
};

const std::vector<Row>& table() {
  static const std::vector<Row> rows{
      {Support::kImplemented,
       {"peft_type", "base_model_name_or_path", "r", "lora_alpha", "lora_dropout", "use_rslora",
        "fan_in_fan_out", "init_lora_weights", "trainable_token_indices", "target_parameters",
        "rank_pattern", "alpha_pattern", "use_dora"}},
      // The tensors say what these chose; those that a use can't take are refused by their names.
      {Support::kImplemented,
       {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
        "modules_to_save", "bias"}},
      {Support::kHarmless,
       {"task_type", "auto_mapping", "peft_version", "revision", "inference_mode",
        "runtime_config"}},
      // These matter only through init_lora_weights, or through a key that is refused.
      {Support::kHarmless,
       {"loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config",
        "megatron_core", "qalora_group_size"}},
      {Support::kRefused,
       {"lora_bias", "use_qalora", "use_bdlora", "megatron_config", "alora_invocation_tokens",
        "layer_replication", "ensure_weight_tying", "arrow_config", "velora_config",
        "monteclora_config", "kasa_config"}},
  };
  return rows;
}

bool is_off(const Json& value) {
  return value.empty() || value == false || value == 0 ||
         (value.is_string() && value.get<std::string>().empty());
}

// The others, such as PiSSA, take the adapter's start out of the base model's weights.
bool leaves_base_alone(const Json& init) {
  return !init.is_string() || init == "gaussian" || init == "eva" || init == "orthogonal";
}

// Empty if there is none.
std::string_view objection(const std::string& key, const Json& value, LoraUse use) {
  if (is_off(value)) return "";
  if (key == "peft_type" && value != "LORA") return "but Riata has only LORA";
  if (key == "init_lora_weights" && !leaves_base_alone(value) &&
      use != LoraUse::kMergeIntoOwnWeights) {
    return "so the adapter fits only the weights that this method left; save it as plain LoRA "
           "with PEFT's path_initial_model_for_weight_conversion, or merge it there";
  }
  const auto row = std::ranges::find_if(
      table(), [&](const Row& each) { return std::ranges::count(each.keys, key) > 0; });
  if (row == table().end())
    return "and this release doesn't know that key; merge the adapter with PEFT";
  if (row->support == Support::kRefused) {
    return "which Riata doesn't implement; merge the adapter with PEFT";
  }
  return "";
}

}  // namespace

void check_lora_config(const Json& config, LoraUse use, const std::string& file) {
  for (const auto& [key, value] : config.items()) {
    const std::string_view reason = objection(key, value, use);
    if (reason.empty()) continue;
    throw InputError("{}: {:.100} is {:.200}, {}", file, key, value.dump(), reason);
  }
}

LoraPatterns read_patterns(const Json& patterns, const std::string& where) {
  constexpr double kLargest = 1e9;
  LoraPatterns all;
  for (const auto& [pattern, value] : patterns.items()) {
    const bool is_rank = where.ends_with("rank_pattern") || where.ends_with("rank-pattern");
    const double number = value.is_number() ? value.get<double>() : 0;
    if (!patterns.is_object() || number <= 0 || number > kLargest ||
        (is_rank && (number != std::floor(number) || number > 4096))) {
      throw InputError("{} must give each pattern a {}number above 0, like q_proj=16", where,
                       is_rank ? "whole " : "");
    }
    all[pattern] = number;
  }
  return all;
}

std::optional<double> pattern_value(const LoraPatterns& patterns, const std::string& module) {
  thread_local std::map<std::string, tokenization::Pattern> compiled;
  for (const auto& [pattern, value] : patterns) {
    try {
      const std::string whole = R"(\A(.*\.)?()" + pattern + R"()\z)";
      if (compiled.try_emplace(pattern, std::string_view(whole)).first->second.find(module, 0))
        return value;
    } catch (const InputError&) {
      throw InputError(
          "LoRA's pattern '{:.200}' isn't a regular expression that can be used; fix it", pattern);
    }
  }
  return std::nullopt;
}

bool has_earlier_expert_layout(const Json& config) {
  const Json version = config.value("peft_version", Json());
  std::pair<int, int> release;
  char dot = 0;
  std::istringstream(version.is_string() ? version.get<std::string>() : "") >> release.first >>
      dot >> release.second;
  return release < std::pair(0, 19);
}

std::vector<int64_t> trained_tokens(const Json& config, const std::string& table,
                                    const std::vector<int64_t>& shape) {
  constexpr int64_t kMostTokens = 1 << 24;
  const Json given = config.value("trainable_token_indices", Json());
  Json listed = given;
  for (const auto& [end, tokens] : given.items()) {
    if (given.is_object() && table.ends_with(end)) listed = tokens;
  }
  std::set<int64_t> distinct;
  for (const Json& id : listed) {
    if (id.is_number_unsigned() && id < kMostTokens) distinct.insert(id.get<int64_t>());
  }
  if (!listed.is_array() || shape.size() != 2 || shape[0] == 0 || std::ssize(listed) != shape[0] ||
      distinct.size() != listed.size()) {
    throw InputError(
        "trainable_token_indices doesn't list a token for each trained row of {}; give the "
        "adapter's own adapter_config.json",
        table);
  }
  return listed.get<std::vector<int64_t>>();
}

}  // namespace riata
