#include "model/decoder_block.h"

#include <fmt/format.h>

#include <cmath>

#include "ops/kernels/convolution.h"

namespace riata {
namespace {

double deviation_of(const ModelConfig& config) { return config.real("initializer_range", 0.02); }

Activation activation_of(const DecoderParts& parts) {
  return parts.config.activation(parts.family.activation_key, "silu");
}

SelfAttention attention(const DecoderParts& parts, const Decoder::Layer& layer,
                        std::optional<size_t> rotation) {
  const auto& [builder, config, family, width, name] = parts;
  const Attention shape = parts.attention_shape(layer);
  const int64_t queries = shape.heads * shape.head_size;
  const int64_t keys = shape.key_heads * shape.head_size;
  std::vector<Module> inputs{{"self_attn.q_proj", (family.gates_attention ? 2 : 1) * queries}};
  if (!layer.borrows) inputs.push_back({"self_attn.k_proj", keys});
  if (!layer.borrows && !layer.keys_are_values) inputs.push_back({"self_attn.v_proj", keys});
  SelfAttention made{
      .queries_keys_values =
          parts.projection(width, inputs, family.input_bias, "self_attn.qkv_proj"),
      .out = parts.projection(queries, {{"self_attn.o_proj", width}}, family.output_bias),
      .shape = shape,
      .dropout = config.dropout("attention_dropout", 0),
      .rotation = rotation,
      .is_gated = family.gates_attention,
      .keys_are_values = layer.keys_are_values,
      .lends = layer.lends,
      .borrows = layer.borrows};
  // Trainer decays them, as it does all but biases and norms.
  if (family.has_sinks) {
    made.shape.sinks =
        builder.matrix({name + "self_attn.sinks", {shape.heads}, {0, deviation_of(config)}});
  }
  if (family.query_key_norms == Decoder::QueryKeyNorms::kNone) return made;
  const bool is_by_head = family.query_key_norms == Decoder::QueryKeyNorms::kEachHead;
  made.norms = {parts.norm("self_attn.q_norm", is_by_head ? shape.head_size : queries)};
  if (layer.borrows) return made;
  made.norms.push_back(parts.norm("self_attn.k_norm", is_by_head ? shape.head_size : keys));
  if (family.norms_values) made.norms.push_back({.epsilon = made.norms.front().epsilon});
  return made;
}

DeltaNet recurrence(DecoderParts parts) {
  parts.name += "linear_attn.";
  const auto& [builder, config, family, width, name] = parts;
  DeltaHeads heads{
      config.size("linear_num_key_heads", 16), config.size("linear_num_value_heads", 32),
      config.size("linear_key_head_dim", 128), config.size("linear_value_head_dim", 128)};
  const int64_t count = heads.value_heads;
  if (count % heads.key_heads != 0)
    config.refuse("linear_num_key_heads", "which doesn't divide linear_num_value_heads");
  const int64_t taps = config.size("linear_conv_kernel_dim", 4);
  if (taps > kernels::kTaps)
    config.refuse("linear_conv_kernel_dim", fmt::format("over the limit of {}", kernels::kTaps));

  const auto from_input = [&](std::vector<Module> modules) {
    return parts.projection(parts.width, std::move(modules), /*has_bias=*/false);
  };
  DeltaNet made;
  if (family.fused_delta_net) {
    made.queries_keys_values = from_input({{"in_proj_qkvz", heads.width() + heads.values()}});
    made.rates_decays = from_input({{"in_proj_ba", 2 * count}});
  } else {
    made.queries_keys_values = from_input({{"in_proj_qkv", heads.width()}});
    made.gates = from_input({{"in_proj_z", heads.values()}});
    made.rates_decays = from_input({{"in_proj_b", count}, {"in_proj_a", count}});
  }
  made.out = parts.projection(heads.values(), {{"out_proj", width}}, /*has_bias=*/false);
  heads.convolution =
      builder.matrix({name + "conv1d.weight", {heads.width(), 1, taps}, {0, deviation_of(config)}});
  heads.log_speed =
      builder.matrix({name + "A_log", {count}, {.mean = 8, .bound = 7.999, .is_log = true}});
  heads.step_bias = builder.vector({name + "dt_bias", {count}, {.mean = 1}});
  made.heads = heads;
  made.norm = builder.rms_norm(name + "norm", heads.value_size, config.real("rms_norm_eps", 1e-6));
  return made;
}

FeedForward mlp(const DecoderParts& parts, const std::string& module, int64_t inner) {
  const bool has_bias = parts.family.mlp_bias;
  return {
      parts.projection(parts.width, {{module + "gate_proj", inner}, {module + "up_proj", inner}},
                       has_bias, "mlp.gate_up_proj"),
      parts.projection(inner, {{module + "down_proj", parts.width}}, has_bias),
      activation_of(parts), /*gated=*/true};
}

Branch feed_forward(const DecoderParts& parts, const Decoder::Layer& layer) {
  const auto& [builder, config, family, width, name] = parts;
  const int64_t inner =
      layer.inner_size > 0 ? layer.inner_size : config.size("intermediate_size", 11008);
  if (layer.is_dense || !family.mixture) return mlp(parts, "mlp.", inner);
  const bool is_beside = family.mixture->is_beside_mlp;
  Experts experts = build_experts(builder, config, *family.mixture,
                                  is_beside ? name : name + "mlp.", activation_of(parts));
  if (is_beside) {
    experts.shared = {mlp(parts, "mlp.", inner), std::nullopt,
                      parts.norm("pre_feedforward_layernorm", width),
                      parts.norm("post_feedforward_layernorm_1", width)};
    experts.norm = parts.norm("pre_feedforward_layernorm_2", width);
    experts.output_norm = parts.norm("post_feedforward_layernorm_2", width);
  } else if (family.shared_expert > 0) {
    experts.shared = {mlp(parts, "mlp.shared_expert.", family.shared_expert),
                      parts.projection(width, {{"mlp.shared_expert_gate", 1}}, /*has_bias=*/false)};
  }
  return experts;
}

Sublayer layer_input(const DecoderParts& parts, int64_t block) {
  const int64_t size = parts.family.layer_input_size;
  const LayerInput branch{
      parts.projection(parts.width, {{"per_layer_input_gate", size}}, /*has_bias=*/false),
      parts.projection(size, {{"per_layer_projection", parts.width}}, /*has_bias=*/false),
      activation_of(parts), block};
  return {.branch = branch, .output_norm = parts.norm("post_per_layer_input_norm", parts.width)};
}

}  // namespace

Norm DecoderParts::norm(const char* end, int64_t size) const {
  Norm made =
      builder.rms_norm(name + end, size, config.real("rms_norm_eps", 1e-6), 1 - family.norm_offset);
  made.offset = family.norm_offset;
  return made;
}

Projection DecoderParts::projection(int64_t inputs, std::vector<Module> modules, bool has_bias,
                                    const char* fused) const {
  if (fused != nullptr && family.fused_on_disk) {
    Module all{fused};
    for (const Module& module : modules) all.outputs += module.outputs;
    modules = {all};
  }
  for (Module& module : modules)
    module = {name + module.name, module.outputs, deviation_of(config)};
  return builder.projection(inputs, modules, has_bias ? Bias::kWith : Bias::kWithout);
}

Attention DecoderParts::attention_shape(const Decoder::Layer& layer) const {
  const int64_t heads = config.size("num_attention_heads", 32);
  const int64_t key_heads =
      layer.key_heads > 0 ? layer.key_heads : config.size("num_key_value_heads", heads);
  if (heads % key_heads != 0) {
    config.refuse(layer.key_heads > 0 ? "num_global_key_value_heads" : "num_key_value_heads",
                  "which doesn't divide the heads");
  }
  const int64_t size =
      layer.head_size > 0 ? layer.head_size : config.size("head_dim", width / heads);
  if (size == 0 || size % 2 != 0)
    config.refuse(layer.head_size > 0 ? "global_head_dim" : "head_dim", "but must be even");
  const int64_t window = layer.slides ? config.size("sliding_window", 0) : 0;
  if (layer.slides && window == 0) config.refuse("sliding_window", "but a layer slides");
  return {.heads = heads,
          .key_heads = key_heads,
          .head_size = size,
          .scale = family.score_scale.value_or(1 / std::sqrt(size)),
          .causal = true,
          .window = window,
          .soft_cap = family.score_cap};
}

Block DecoderParts::block(const Decoder::Layer& layer, int64_t index,
                          std::optional<size_t> rotation) const {
  using enum Decoder::BranchNorms;
  Sublayer first{.branch = layer.is_recurrent ? Branch(recurrence(*this))
                                              : Branch(attention(*this, layer, rotation))};
  Sublayer second{.branch = feed_forward(*this, layer)};
  if (family.branch_norms != kOutput) first.norm = norm("input_layernorm", width);
  (family.branch_norms == kInput ? second.norm : first.output_norm) =
      norm("post_attention_layernorm", width);
  if (family.branch_norms == kBoth && !std::holds_alternative<Experts>(second.branch))
    second.norm = norm("pre_feedforward_layernorm", width);
  if (family.branch_norms != kInput) second.output_norm = norm("post_feedforward_layernorm", width);
  Block made{Norms::kBefore, {first, second}, family.branch_dropout, family.branch_scale};
  if (family.layer_input_size > 0) made.sublayers.push_back(layer_input(*this, index));
  // Last, where its one element puts no other weight out of alignment.
  if (family.scales_blocks)
    made.output_scale = builder.constant({name + "layer_scalar", {1}, {.mean = 1}});
  return made;
}

}  // namespace riata
