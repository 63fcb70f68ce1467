#include "model/decoder.h"
#include "model/families.h"

namespace riata {
namespace {

constexpr std::string_view kQwenDefaults = R"({
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
    "max_position_embeddings": 32768, "sliding_window": 4096})";

std::vector<Decoder::Layer> qwen_layers(const ModelConfig& config) {
  const bool has_window = config.has("sliding_window") && config.flag("use_sliding_window", false);
  const double first = config.real("max_window_layers", 28);
  return layers_by_type(config,
                        [&](int64_t i) { return has_window && static_cast<double>(i) >= first; });
}

constexpr std::string_view kMixtureDefaults = R"({"hidden_size": 2048, "num_hidden_layers": 24})";

Decoder with_experts(const ModelConfig& config, Decoder family) {
  family.mixture = Mixture{"moe_intermediate_size", config.flag("norm_topk_prob", false)};
  const auto dense =
      config.has("mlp_only_layers") ? config.reals("mlp_only_layers", 0) : std::vector<double>();
  for (int64_t i = 0; i < std::ssize(family.layers); ++i) {
    family.layers[i].is_dense = std::ranges::count(dense, static_cast<double>(i)) > 0 ||
                                (i + 1) % config.size("decoder_sparse_step", 1) != 0;
  }
  return family;
}

ModelConfig hybrid_config(const ModelConfig& given) {
  return given.with_defaults(R"({
      "partial_rotary_factor": 0.25,
      "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16,
      "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 32768})");
}

// One layer in a few has attention, and the others a gated DeltaNet.
Decoder hybrid(const ModelConfig& config) {
  const bool has_bias = config.flag("attention_bias", false);
  Decoder family{.input_bias = has_bias,
                 .output_bias = has_bias,
                 .query_key_norms = Decoder::QueryKeyNorms::kEachHead,
                 .gates_attention = true,
                 .norm_offset = 1,
                 .partial_rotary = true};
  const int64_t period = config.size("full_attention_interval", 4);
  for (const bool is_recurrent :
       layers_of_type(config, "linear_attention", [&](int64_t i) { return (i + 1) % period != 0; }))
    family.layers.push_back({.is_recurrent = is_recurrent});
  family.shared_expert = config.size("shared_expert_intermediate_size", 512);
  return family;
}

}  // namespace

void build_qwen2(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(kQwenDefaults);
  build_decoder(builder, config, {.layers = qwen_layers(config), .input_bias = true});
}

void build_qwen3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config =
      given.with_defaults(R"({"head_dim": 128})").with_defaults(kQwenDefaults);
  const bool has_bias = config.flag("attention_bias", false);
  build_decoder(builder, config,
                {.layers = qwen_layers(config),
                 .input_bias = has_bias,
                 .output_bias = has_bias,
                 .query_key_norms = Decoder::QueryKeyNorms::kEachHead});
}

void build_qwen2_moe(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given
                                 .with_defaults(R"({
      "intermediate_size": 5632, "num_attention_heads": 16, "num_key_value_heads": 16,
      "moe_intermediate_size": 1408, "num_experts": 60, "num_experts_per_tok": 4})")
                                 .with_defaults(kMixtureDefaults)
                                 .with_defaults(kQwenDefaults);
  const bool has_window = config.has("sliding_window") && config.flag("use_sliding_window", false);
  const auto slides = [&](int64_t i) {
    return has_window && i % 2 == 0 &&
           static_cast<double>(i) < config.real("max_window_layers", 28);
  };
  build_decoder(builder, config,
                with_experts(config, {.layers = layers_by_type(config, slides),
                                      .input_bias = config.flag("qkv_bias", true),
                                      .shared_expert =
                                          config.size("shared_expert_intermediate_size", 5632)}));
}

void build_qwen3_moe(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given
                                 .with_defaults(R"({
      "intermediate_size": 6144, "num_key_value_heads": 4, "moe_intermediate_size": 768,
      "num_experts": 128, "num_experts_per_tok": 8})")
                                 .with_defaults(kMixtureDefaults)
                                 .with_defaults(kQwenDefaults);
  const bool slides = config.has("sliding_window") && config.flag("use_sliding_window", false);
  const bool has_bias = config.flag("attention_bias", false);
  build_decoder(
      builder, config,
      with_experts(config, {.layers = layers_by_rule(config, [&](int64_t) { return slides; }),
                            .input_bias = has_bias,
                            .output_bias = has_bias,
                            .query_key_norms = Decoder::QueryKeyNorms::kEachHead}));
}

void build_qwen3_next(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = hybrid_config(given.with_defaults(R"({
      "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
      "num_key_value_heads": 2, "moe_intermediate_size": 512, "num_experts": 512,
      "num_experts_per_tok": 10, "norm_topk_prob": true})"));
  Decoder family = hybrid(config);
  family.fused_delta_net = true;
  build_decoder(builder, config,
                config.count("num_experts", 0) > 0 ? with_experts(config, family) : family);
}

void build_qwen3_5(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = hybrid_config(given);
  build_decoder(builder, config, hybrid(config));
}

void build_qwen3_5_moe(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = hybrid_config(given.with_defaults(R"({
      "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
      "moe_intermediate_size": 512, "num_experts": 256, "num_experts_per_tok": 8})"));
  Decoder family = hybrid(config);
  family.mixture = Mixture{"moe_intermediate_size"};
  build_decoder(builder, config, family);
}

void build_qwen2_vl(ModelBuilder& builder, const ModelConfig& given) {
  build_qwen2(builder, given.with_defaults(R"({
      "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568,
      "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
      "rms_norm_eps": 1e-5, "max_window_layers": 80, "rope_theta": 1e6})"));
}

void build_qwen3_vl(ModelBuilder& builder, const ModelConfig& given) {
  given.refuse_if_set("use_sliding_window");
  build_qwen3(builder,
              given.with_defaults(R"({"max_position_embeddings": 128000, "rope_theta": 5e5})"));
}

}  // namespace riata
