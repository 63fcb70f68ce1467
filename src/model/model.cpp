#include "model/model.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "model/families.h"

namespace riata {

int64_t Weight::parameters() const {
  return c10::multiply_integers(shape) / shape[0] * (shape[0] - padding);
}

int64_t Model::parameters() const {
  int64_t count = 0;
  for (const auto& weight : weights) count += weight->parameters();
  return count;
}

int64_t Model::trained_parameters() const {
  int64_t count = 0;
  for (const auto& weight : weights) {
    if (weight->trained) count += weight->parameters();
  }
  return count;
}

int64_t Model::blocks() const {
  return std::ranges::count_if(units, [](const Unit& unit) { return unit.block != nullptr; });
}

Model build_model(const ModelConfig& config, const std::optional<Lora>& lora) {
  const std::map<std::string, void (*)(ModelBuilder&, const ModelConfig&)> families{
      {"bert", build_bert},       {"camembert", build_bert}, {"flaubert", build_flaubert},
      {"gpt2", build_gpt2},       {"llama", build_llama},    {"mistral", build_llama},
      {"qwen2", build_llama},     {"roberta", build_bert},   {"t5", build_t5},
      {"xlm-roberta", build_bert}};
  const auto family = families.find(config.text("model_type", ""));
  if (family == families.end()) {
    std::vector<std::string> names;
    names.reserve(families.size());
    for (const auto& [name, build] : families) names.push_back(name);
    config.refuse("model_type", fmt::format("but Riata has only {}", fmt::join(names, ", ")));
  }
  for (const char* key :
       {"quantization_config", "pruned_heads", "add_cross_attention", "is_decoder"}) {
    config.refuse_if_set(key);
  }
  ModelBuilder builder(facts_of(family->first), lora);
  family->second(builder, config);
  return builder.finish();
}

}  // namespace riata
