#include <algorithm>
#include <cmath>
#include <numbers>

#include "model/families.h"
#include "ops/positions.h"

namespace riata {
namespace {

// Llama 3.1 slows its long waves by `factor`, leaves the short ones, and blends those between.
float llama3_frequency(float frequency, const ModelConfig& rope) {
  const double low = rope.real("low_freq_factor", 1);
  const double high = rope.real("high_freq_factor", 4);
  if (high <= low) rope.refuse("high_freq_factor", "but must be above low_freq_factor");
  const auto context = static_cast<double>(rope.size("original_max_position_embeddings", 8192));
  const double waves = context * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp((waves - low) / (high - low), 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / rope.real("factor", 8)));
}

// transformers 4 writes rope_theta and rope_scaling; 5 joins them in rope_parameters.
std::vector<float> rotary_frequencies(const ModelConfig& config, int64_t head_size) {
  const ModelConfig rope =
      config.section(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  for (const ModelConfig& place : {config, rope}) {
    if (place.real("partial_rotary_factor", 1) != 1) {
      place.refuse("partial_rotary_factor", "which Riata doesn't implement");
    }
  }
  const char* type_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string type = rope.text(type_key, "default");
  if (type != "default" && type != "linear" && type != "llama3") {
    rope.refuse(type_key, "but Riata's rotary scalings are only default, linear and llama3");
  }
  const auto base = static_cast<float>(rope.real("rope_theta", config.real("rope_theta", 1e4)));
  std::vector<float> frequencies;
  for (int64_t i = 0; i < head_size; i += 2) {
    float frequency = 1 / std::pow(base, static_cast<float>(i) / static_cast<float>(head_size));
    if (type == "linear") frequency /= static_cast<float>(rope.real("factor", 1));
    frequencies.push_back(type == "llama3" ? llama3_frequency(frequency, rope) : frequency);
  }
  return frequencies;
}

// Within its sliding window, a model attends to everything. So the window is its limit here.
int64_t max_length(const ModelConfig& config, const std::string& family) {
  const int64_t positions =
      config.size("max_position_embeddings", family == "llama" ? 2048 : 32768);
  const bool slides = family == "mistral" || config.flag("use_sliding_window", false);
  if (!slides || config.is_null("sliding_window")) return positions;
  return std::min(positions, config.size("sliding_window", 4096));
}

Attention attention_shape(const ModelConfig& config, const std::string& family, int64_t width) {
  const int64_t heads = config.size("num_attention_heads", 32);
  const int64_t key_heads = config.size("num_key_value_heads", family == "mistral" ? 8 : heads);
  if (heads % key_heads != 0)
    config.refuse("num_key_value_heads", "which doesn't divide the heads");
  const int64_t size = config.size("head_dim", width / heads);
  if (size == 0 || size % 2 != 0) config.refuse("head_dim", "but a head's size must be even");
  return {heads, key_heads, size, 1 / std::sqrt(size), /*causal=*/true};
}

Bias bias_if(bool wanted) { return wanted ? Bias::kWith : Bias::kWithout; }

}  // namespace

void build_llama(ModelBuilder& builder, const ModelConfig& config) {
  const std::string family = config.text("model_type", "");
  const int64_t width = config.size("hidden_size", 4096);
  const int64_t inner = config.size("intermediate_size", 11008);
  const double epsilon = config.real("rms_norm_eps", 1e-6);
  const double deviation = config.real("initializer_range", 0.02);
  const int64_t padding = config.token_id("pad_token_id", -1);
  const Attention shape = attention_shape(config, family, width);
  const int64_t queries = shape.heads * shape.head_size;
  const int64_t keys = shape.key_heads * shape.head_size;
  const Bias out_bias = bias_if(family == "llama" && config.flag("attention_bias", false));
  const Bias in_bias = family == "qwen2" ? Bias::kWith : out_bias;
  const Bias mlp_bias = bias_if(family == "llama" && config.flag("mlp_bias", false));
  builder.describe({.optional_prefix = "model.",
                    .vocab_size = config.size("vocab_size", 32000),
                    .max_length = max_length(config, family),
                    .lora_targets = {"q_proj", "v_proj"}});

  Weight* tokens = builder.token_table("model.embed_tokens", width, {0, deviation, 0, padding});
  builder.end_lookup([=, frequencies = rotary_frequencies(config, shape.head_size)](
                         Context& context, const Batch& batch, Activations& flow) {
    flow.rows = &batch.tokens.rows;
    flow.hidden = embed(context, batch.tokens.ids, *tokens, padding);
    flow.positions.cos_sin = rotary_cos_sin(batch.tokens.positions, frequencies);
  });

  for (int64_t layer = 0; layer < config.layers("num_hidden_layers", 32); ++layer) {
    const std::string name = "model.layers." + std::to_string(layer) + ".";
    const auto module = [&](const char* end, int64_t outputs) {
      return Module{name + end, outputs, deviation};
    };
    const SelfAttention attention{
        builder.projection(width,
                           {module("self_attn.q_proj", queries), module("self_attn.k_proj", keys),
                            module("self_attn.v_proj", keys)},
                           in_bias),
        builder.projection(queries, {module("self_attn.o_proj", width)}, out_bias), shape,
        config.dropout("attention_dropout", 0)};
    const FeedForward mlp{
        builder.projection(width, {module("mlp.gate_proj", inner), module("mlp.up_proj", inner)},
                           mlp_bias),
        builder.projection(inner, {module("mlp.down_proj", width)}, mlp_bias),
        config.activation("hidden_act", "silu"), /*gated=*/true};
    builder.end_block(
        {Norms::kBefore,
         {{builder.rms_norm(name + "input_layernorm", width, epsilon), attention},
          {builder.rms_norm(name + "post_attention_layernorm", width, epsilon), mlp}}});
  }

  const Norm norm = builder.rms_norm("model.norm", width, epsilon);
  builder.end_unit("loss", prediction(only_norm(norm),
                                      {builder.head("lm_head", tokens, config.ties_head(false))}));
}

}  // namespace riata
