#include "model/model.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "model/builder.h"
#include "model/families.h"
#include "ops/nf4.h"

namespace riata {
namespace {

// Its weights are then only to be multiplied by their scales.
bool can_dequantize(const ModelConfig& quantization) {
  const std::string method = quantization.text("quant_method", "");
  quantization.refuse_if_set("transform_config");
  return method == "fp8" || method == "fbgemm_fp8" || method == "mxfp4" ||
         (method == "bitsandbytes" && quantization.flag("load_in_4bit", false)) ||
         (method == "compressed-tensors" && quantization.text("format", "") == "float-quantized");
}

}  // namespace

int64_t Weight::parameters() const {
  return is_constant ? 0 : c10::multiply_integers(shape) / shape[0] * (shape[0] - padding);
}

int64_t Weight::held(int64_t elements) const {
  return is_nf4() ? elements / kNf4Block * kNf4Words : elements;
}

int64_t Lora::rank_of(const std::string& module) const {
  return std::llround(pattern_value(rank_pattern, module).value_or(static_cast<double>(rank)));
}

double Lora::scale_of(const std::string& module) const {
  const auto own = static_cast<double>(rank_of(module));
  return pattern_value(alpha_pattern, module).value_or(alpha) /
         (is_rank_stabilised ? std::sqrt(own) : own);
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
      {"distilbert", build_distilbert},
      {"flaubert", build_flaubert},
      {"gemma", build_gemma},
      {"gemma2", build_gemma2},
      {"gemma3", build_gemma3_multimodal},
      {"gemma3_text", build_gemma3},
      {"gemma4", build_gemma4},
      {"gemma4_text", build_gemma4},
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
      {"qwen3_5", build_qwen3_5},
      {"qwen3_5_moe", build_qwen3_5_moe},
      {"qwen3_5_moe_text", build_qwen3_5_moe},
      {"qwen3_5_text", build_qwen3_5},
      {"qwen3_moe", build_qwen3_moe},
      {"qwen3_next", build_qwen3_next},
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
  if (config.classifier()) classifier_class(family->first);
  ModelBuilder builder(facts_of(family->first), lora, config.classifier());
  family->second(builder, config.text_model());
  return builder.finish();
}

void quantize_base(Model& model) {
  if (model.family.has_transposed_weights)
    throw InputError(
        "this family stores its matrices transposed, so it has no --base-precision nf4");
  std::vector<Parameter*> matrices;
  for (const Unit& unit : model.units) {
    for (const Projection* projection :
         unit.block ? unit.block->projections() : std::vector<const Projection*>())
      matrices.push_back(projection->layer.weight);
  }
  for_each_branch<Experts>(model, [&](const Experts& experts) {
    matrices.insert(matrices.end(), {experts.up.stack.weight, experts.down.stack.weight});
  });
  for (Parameter* matrix : matrices) {
    auto& weight = static_cast<Weight&>(*matrix);
    if (weight.trained) continue;
    for (Part& part : weight.parts) {
      const int64_t experts_in_part = part.shape.size() == 3 ? part.shape[0] : 1;
      if (c10::multiply_integers(part.shape) / experts_in_part % kNf4Block != 0) {
        throw InputError(
            "{} is {}, which NF4's blocks of {} don't divide; leave --base-precision out",
            part.name, part.shape, kNf4Block);
      }
      part.is_nf4 = true;
    }
  }
}

}  // namespace riata
