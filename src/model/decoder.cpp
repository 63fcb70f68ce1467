#include "model/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/builder.h"
#include "model/rotary.h"

namespace riata {
namespace {

Attention attention_shape(const ModelConfig& config, const Decoder& family, int64_t width) {
  const int64_t heads = config.size("num_attention_heads", 32);
  const int64_t key_heads = config.size("num_key_value_heads", heads);
  if (heads % key_heads != 0)
    config.refuse("num_key_value_heads", "which doesn't divide the heads");
  const int64_t size = config.size("head_dim", width / heads);
  if (size == 0 || size % 2 != 0) config.refuse("head_dim", "but a head's size must be even");
  return {.heads = heads,
          .key_heads = key_heads,
          .head_size = size,
          .scale = family.score_scale.value_or(1 / std::sqrt(size)),
          .causal = true,
          .soft_cap = family.score_cap};
}

// Declares the weights of a block, whose modules' names start with `name`.
struct BlockParts {
  ModelBuilder& builder;
  const ModelConfig& config;
  const Decoder& family;
  int64_t width;
  std::string name;

  [[nodiscard]] Norm norm(const char* end, int64_t size) const {
    Norm made = builder.rms_norm(name + end, size, config.real("rms_norm_eps", 1e-6),
                                 1 - family.norm_offset);
    made.offset = family.norm_offset;
    return made;
  }

  // Where a family fuses several modules on disk, they are one, named `fused`.
  [[nodiscard]] Projection projection(int64_t inputs, std::vector<Module> modules, bool has_bias,
                                      const char* fused = nullptr) const {
    if (fused != nullptr && family.fused_on_disk) {
      Module all{fused};
      for (const Module& module : modules) all.outputs += module.outputs;
      modules = {all};
    }
    for (Module& module : modules) {
      module = {name + module.name, module.outputs, config.real("initializer_range", 0.02)};
    }
    return builder.projection(inputs, modules, has_bias ? Bias::kWith : Bias::kWithout);
  }

  [[nodiscard]] SelfAttention attention(const Attention& shape,
                                        std::optional<size_t> rotation) const {
    const int64_t queries = shape.heads * shape.head_size;
    const int64_t keys = shape.key_heads * shape.head_size;
    SelfAttention made{
        projection(
            width,
            {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
            family.input_bias, "self_attn.qkv_proj"),
        projection(queries, {{"self_attn.o_proj", width}}, family.output_bias), shape,
        config.dropout("attention_dropout", 0), rotation};
    // Trainer decays them, as it does all but biases and norms.
    if (family.has_sinks)
      made.shape.sinks = builder.matrix(
          {name + "self_attn.sinks", {shape.heads}, {0, config.real("initializer_range", 0.02)}});
    if (family.query_key_norms == Decoder::QueryKeyNorms::kNone) return made;
    const bool is_by_head = family.query_key_norms == Decoder::QueryKeyNorms::kEachHead;
    made.norms = {{norm("self_attn.q_norm", is_by_head ? shape.head_size : queries), queries},
                  {norm("self_attn.k_norm", is_by_head ? shape.head_size : keys), keys}};
    return made;
  }

  [[nodiscard]] FeedForward mlp(const std::string& module, int64_t inner) const {
    return {projection(width, {{module + "gate_proj", inner}, {module + "up_proj", inner}},
                       family.mlp_bias, "mlp.gate_up_proj"),
            projection(inner, {{module + "down_proj", width}}, family.mlp_bias),
            config.activation(family.activation_key, "silu"), /*gated=*/true};
  }

  [[nodiscard]] Branch feed_forward(bool is_dense) const {
    if (is_dense || !family.mixture) return mlp("mlp.", config.size("intermediate_size", 11008));
    Experts experts = build_experts(builder, config, *family.mixture, name + "mlp.");
    if (family.shared_expert == 0) return experts;
    experts.shared = {mlp("mlp.shared_expert.", family.shared_expert),
                      projection(width, {{"mlp.shared_expert_gate", 1}}, /*has_bias=*/false)};
    return experts;
  }

  [[nodiscard]] Block block(const Attention& shape, std::optional<size_t> rotation,
                            bool is_dense) const {
    using enum Decoder::BranchNorms;
    Sublayer first{.branch = attention(shape, rotation)};
    Sublayer second{.branch = feed_forward(is_dense)};
    if (family.branch_norms != kOutput) first.norm = norm("input_layernorm", width);
    (family.branch_norms == kInput ? second.norm : first.output_norm) =
        norm("post_attention_layernorm", width);
    if (family.branch_norms == kBoth) second.norm = norm("pre_feedforward_layernorm", width);
    if (family.branch_norms != kInput)
      second.output_norm = norm("post_feedforward_layernorm", width);
    return {Norms::kBefore, {first, second}, family.branch_dropout, family.branch_scale};
  }
};

// The distinct rotary embeddings, and that of each layer.
struct Rotaries {
  std::vector<Rotary> all;
  std::vector<std::optional<size_t>> of_layer;

  void add(const Rotary& rotary) {
    const auto place = static_cast<size_t>(std::ranges::find(all, rotary) - all.begin());
    if (place == all.size()) all.push_back(rotary);
    of_layer.emplace_back(place);
  }
};

}  // namespace

std::vector<Decoder::Layer> layers_by_rule(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides) {
  std::vector<Decoder::Layer> layers(config.layers("num_hidden_layers", 32));
  for (int64_t i = 0; i < std::ssize(layers); ++i) layers[i].slides = slides(i);
  return layers;
}

std::vector<Decoder::Layer> layers_by_type(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides) {
  if (!config.has("layer_types")) return layers_by_rule(config, slides);
  const auto types = config.texts("layer_types", config.layers("num_hidden_layers", 32));
  return layers_by_rule(config, [&](int64_t layer) {
    if (types[layer] != "full_attention" && types[layer] != "sliding_attention")
      config.refuse("layer_types", "but Riata has only full_attention and sliding_attention");
    return types[layer] == "sliding_attention";
  });
}

void build_decoder(ModelBuilder& builder, const ModelConfig& config, const Decoder& family) {
  config.refuse_if_set("use_bidirectional_attention");
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "which Riata doesn't implement");
  const std::string prefix(builder.family().is_multimodal ? kTextTower : "model.");
  const int64_t width = config.size("hidden_size", 4096);
  const int64_t padding =
      builder.classifier() ? builder.classifier()->padding : config.token_id("pad_token_id", -1);
  Attention shape = attention_shape(config, family, width);
  std::vector<Decoder::Layer> layers = family.layers;
  layers.resize(config.layers("num_hidden_layers", 32));

  Model model{.optional_prefix = "model.",
              .vocab_size = config.size("vocab_size", 32000),
              .max_length = config.size("max_position_embeddings", 2048),
              .lora_targets = {"q_proj", "v_proj"}};
  if (family.fused_on_disk) model.lora_targets = {"qkv_proj"};
  Rotaries rotaries;
  for (const Decoder::Layer& layer : layers) {
    if (layer.rotates) {
      rotaries.add(read_rotary(config, family, layer.slides, shape.head_size));
      if (!rotaries.all.back().long_frequencies.empty())
        model.short_length = rotaries.all.back().context;
    } else {
      rotaries.of_layer.emplace_back();
    }
  }
  model.rotaries = rotaries.all;
  builder.describe(std::move(model));

  Weight* tokens = builder.token_table(prefix + "embed_tokens", width,
                                       {0, config.real("initializer_range", 0.02), 0, padding});
  builder.end_lookup([=, factor = family.embedding_scale](Context& context, const Batch& batch,
                                                          Activations& flow) {
    flow.hidden = scale(context, embed(context, batch.tokens.ids, *tokens, padding), factor);
  });

  for (size_t i = 0; i < layers.size(); ++i) {
    shape.window = layers[i].slides ? config.size("sliding_window", 0) : 0;
    if (layers[i].slides && shape.window == 0)
      config.refuse("sliding_window", "but a layer slides");
    const BlockParts parts{builder, config, family, width, fmt::format("{}layers.{}.", prefix, i)};
    builder.end_block(parts.block(shape, rotaries.of_layer[i], layers[i].is_dense));
  }

  const Norm norm = BlockParts{builder, config, family, width, prefix}.norm("norm", width);
  if (builder.classifier()) {
    return builder.end_classifier({"score", 0, config.real("initializer_range", 0.02)},
                                  Bias::kWithout, only_norm(norm));
  }
  const auto output = [norm, factor = family.logit_scale](Context& context, const Value& hidden,
                                                          const Sequences& /*rows*/) {
    return scale(context, normalize(context, hidden, norm), factor);
  };
  builder.end_unit("loss",
                   prediction(output, {builder.head("lm_head", tokens, config.ties_head(false))},
                              family.logit_cap));
}

}  // namespace riata
