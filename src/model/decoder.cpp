#include "model/decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/decoder_block.h"
#include "model/rotary.h"

namespace riata {
namespace {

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

// What the embedding gives each block besides: a token's row of a second table, and a projection.
struct LayerInputs {
  Weight* table;
  Projection projection;
  Norm norm;

  Value operator()(Context& context, const Batch& batch, const Value& embedded,
                   int64_t padding) const {
    const int64_t size = norm.weight->value.numel();
    const Value projected = scale(context, projection(context, embedded, batch.tokens.rows),
                                  1 / std::sqrt(embedded.data.size(1)));
    const Value looked_up =
        scale(context, embed(context, batch.tokens.ids, *table, padding), std::sqrt(size));
    return scale(context, add(context, normalize_runs(context, projected, norm, size), looked_up),
                 std::sqrt(0.5));
  }
};

LayerInputs build_layer_inputs(const DecoderParts& parts, const Initializer& initializer) {
  constexpr const char* kRowsKey = "vocab_size_per_layer_input";
  const int64_t size = parts.family.layer_input_size;
  const int64_t width = size * std::ssize(parts.family.layers);
  const int64_t tokens = parts.config.size("vocab_size", 0);
  const int64_t rows = parts.config.size(kRowsKey, tokens);
  if (rows < tokens) parts.config.refuse(kRowsKey, "which is below vocab_size");
  const std::string name = parts.name + "embed_tokens_per_layer";
  return {rows == tokens ? parts.builder.token_table(name, width, initializer)
                         : parts.builder.matrix({name + ".weight", {rows, width}, initializer}),
          parts.projection(parts.width, {{"per_layer_model_projection", width}}, false),
          parts.norm("per_layer_projection_norm", size)};
}

// Returns the table of tokens.
Weight* build_embedding(const DecoderParts& parts, size_t lenders) {
  ModelBuilder& builder = parts.builder;
  const int64_t padding = builder.classifier() ? builder.classifier()->padding
                                               : parts.config.token_id("pad_token_id", -1);
  const Initializer initializer{0, parts.config.real("initializer_range", 0.02), 0, padding};
  Weight* tokens = builder.token_table(parts.name + "embed_tokens", parts.width, initializer);
  std::optional<LayerInputs> inputs;
  if (parts.family.layer_input_size > 0) inputs = build_layer_inputs(parts, initializer);
  const auto forward = [=, factor = parts.family.embedding_scale](
                           Context& context, const Batch& batch, Activations& flow) {
    flow.hidden = scale(context, embed(context, batch.tokens.ids, *tokens, padding), factor);
    if (inputs) flow.layer_inputs = (*inputs)(context, batch, flow.hidden, padding);
    flow.lent.resize(lenders);
    for (Value& place : flow.lent) place = context.result({}, /*depends_on_trained=*/true);
  };
  inputs ? builder.end_unit("embedding", forward) : builder.end_lookup(forward);
  return tokens;
}

// PEFT's default, and since it has none for hybrid models, the like of that in their other layers.
std::vector<std::string> default_targets(const Decoder& family) {
  if (family.fused_on_disk) return {"qkv_proj"};
  const auto recurrent = std::ranges::count_if(family.layers, &Decoder::Layer::is_recurrent);
  std::vector<std::string> targets;
  if (recurrent == 0 || recurrent < std::ssize(family.layers)) targets = {"q_proj", "v_proj"};
  if (recurrent > 0) targets.emplace_back(family.fused_delta_net ? "in_proj_qkvz" : "in_proj_qkv");
  return targets;
}

}  // namespace

std::vector<Decoder::Layer> layers_by_rule(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides) {
  std::vector<Decoder::Layer> layers(config.layers("num_hidden_layers", 32));
  for (int64_t i = 0; i < std::ssize(layers); ++i) layers[i].slides = slides(i);
  return layers;
}

std::vector<bool> layers_of_type(const ModelConfig& config, const std::string& type,
                                 const std::function<bool(int64_t)>& rule) {
  const int64_t count = config.layers("num_hidden_layers", 32);
  const auto types =
      config.has("layer_types") ? config.texts("layer_types", count) : std::vector<std::string>();
  std::vector<bool> found(count);
  for (int64_t i = 0; i < count; ++i) {
    found[i] = types.empty() ? rule(i) : types[i] == type;
    if (!types.empty() && !found[i] && types[i] != "full_attention")
      config.refuse("layer_types", "but this family has only full_attention and " + type);
  }
  return found;
}

std::vector<Decoder::Layer> layers_by_type(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides) {
  const std::vector<bool> sliding = layers_of_type(config, "sliding_attention", slides);
  return layers_by_rule(config, [&](int64_t layer) { return sliding[layer]; });
}

void build_decoder(ModelBuilder& builder, const ModelConfig& config, const Decoder& family) {
  constexpr const char* kBothWays = "use_bidirectional_attention";
  if (!config.is_text(kBothWays, "vision")) config.refuse_if_set(kBothWays);
  if (!config.flag("is_causal", true)) config.refuse("is_causal", "which Riata doesn't implement");
  const std::string prefix(builder.family().is_multimodal ? kTextTower : "model.");
  const DecoderParts parts{builder, config, family, config.size("hidden_size", 4096), prefix};
  std::vector<Decoder::Layer> layers = family.layers;
  layers.resize(config.layers("num_hidden_layers", 32));

  Model model{.optional_prefix = "model.",
              .vocab_size = config.size("vocab_size", 32000),
              .max_length = config.size("max_position_embeddings", 2048),
              .lora_targets = default_targets(family)};
  const auto lenders =
      std::ranges::count_if(layers, [](const auto& layer) { return layer.lends.has_value(); });
  model.has_side_streams = lenders > 0 || family.layer_input_size > 0;
  Rotaries rotaries;
  for (const Decoder::Layer& layer : layers) {
    if (layer.rotates && !layer.is_recurrent) {
      rotaries.add(
          read_rotary(config, family, layer.slides, parts.attention_shape(layer).head_size));
      if (!rotaries.all.back().long_frequencies.empty())
        model.short_length = rotaries.all.back().context;
    } else {
      rotaries.of_layer.emplace_back();
    }
  }
  model.rotaries = rotaries.all;
  builder.describe(std::move(model));

  Weight* tokens = build_embedding(parts, lenders);
  for (size_t i = 0; i < layers.size(); ++i) {
    DecoderParts of_block = parts;
    of_block.name += fmt::format("layers.{}.", i);
    builder.end_block(of_block.block(layers[i], static_cast<int64_t>(i), rotaries.of_layer[i]));
  }

  const Norm norm = parts.norm("norm", parts.width);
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
