#include "model/model.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "model/builder.h"
#include "model/families.h"

namespace riata {
namespace {

// Its weights are then only to be multiplied by their scales.
bool can_dequantize(const ModelConfig& quantization) {
  const std::string method = quantization.text("quant_method", "");
  quantization.refuse_if_set("transform_config");
  return method == "fp8" || method == "fbgemm_fp8" || method == "mxfp4" ||
         (method == "compressed-tensors" && quantization.text("format", "") == "float-quantized");
}

}  // namespace

int64_t Weight::parameters() const {
  return c10::multiply_integers(shape) / shape[0] * (shape[0] - padding);
}

Activations Model::first_activations(const Batch& batch) const {
  Activations flow{.rows = &batch.tokens.rows};
  const RowSplit& split = batch.split;
  for (const Rotary& rotary : rotaries) {
    flow.rotations.push_back(split.parts > 1
                                 ? rotation_of(rotary, split.whole, split.whole.position)
                                 : rotation_of(rotary, *flow.rows, batch.tokens.positions));
  }
  return flow;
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

int64_t Model::active_parameters(const Weight& weight) const {
  return weight.by_expert ? weight.parameters() / experts * active_experts : weight.parameters();
}

int64_t Model::active_parameters() const {
  int64_t count = 0;
  for (const auto& weight : weights) count += active_parameters(*weight);
  return count;
}

int64_t Model::blocks() const {
  return std::ranges::count_if(units, [](const Unit& unit) { return unit.block != nullptr; });
}

Model build_model(const ModelConfig& config, const std::optional<Lora>& lora) {
  const std::map<std::string, void (*)(ModelBuilder&, const ModelConfig&)> families{
      {"bert", build_bert},
      {"camembert", build_bert},
      {"flaubert", build_flaubert},
      {"gemma2", build_gemma2},
      {"gemma3", build_gemma3_multimodal},
      {"gemma3_text", build_gemma3},
      {"gpt2", build_gpt2},
      {"gpt_oss", build_gpt_oss},
      {"granite", build_granite},
      {"llama", build_llama},
      {"ministral", build_mistral},
      {"ministral3", build_ministral3},
      {"mistral", build_mistral},
      {"mistral3", build_mistral3},
      {"mixtral", build_mixtral},
      {"olmo2", build_olmo2},
      {"olmo3", build_olmo3},
      {"olmoe", build_olmoe},
      {"phi3", build_phi3},
      {"qwen2", build_qwen2},
      {"qwen2_5_vl", build_qwen2_vl},
      {"qwen2_moe", build_qwen2_moe},
      {"qwen2_vl", build_qwen2_vl},
      {"qwen3", build_qwen3},
      {"qwen3_moe", build_qwen3_moe},
      {"qwen3_vl", build_qwen3_vl},
      {"roberta", build_bert},
      {"smollm3", build_smollm3},
      {"t5", build_t5},
      {"xlm-roberta", build_bert}};
  const auto family = families.find(config.text("model_type", ""));
  if (family == families.end()) {
    std::vector<std::string> names;
    names.reserve(families.size());
    for (const auto& [name, build] : families) names.push_back(name);
    config.refuse("model_type", fmt::format("but Riata has only {}", fmt::join(names, ", ")));
  }
  if (!can_dequantize(config.section("quantization_config")))
    config.refuse_if_set("quantization_config");
  for (const char* key : {"pruned_heads", "add_cross_attention", "is_decoder"}) {
    config.refuse_if_set(key);
  }
  ModelBuilder builder(facts_of(family->first), lora);
  family->second(builder, config.text_model());
  return builder.finish();
}

}  // namespace riata
