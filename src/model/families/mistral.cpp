#include "model/decoder.h"
#include "model/families.h"

namespace riata {

void build_mistral(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "sliding_window": 4096})");
  const bool slides = config.has("sliding_window");
  build_decoder(builder, config,
                {.layers = layers_by_type(config, [&](int64_t) { return slides; })});
}

void build_ministral3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({
      "vocab_size": 131072, "intermediate_size": 14336, "num_hidden_layers": 34,
      "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
      "rms_norm_eps": 1e-5, "pad_token_id": 11,
      "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16, "attention_factor": 1,
          "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}})");
  const bool slides = config.has("sliding_window");
  build_decoder(
      builder, config,
      {.layers = layers_by_rule(config, [&](int64_t) { return slides; }), .growing_queries = true});
}

void build_mixtral(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({
      "intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072,
      "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts": 8})");
  if (config.real("router_jitter_noise", 0) > 0)
    config.refuse("router_jitter_noise", "which Riata doesn't implement; set it to 0");
  const bool slides = config.has("sliding_window");
  build_decoder(
      builder, config,
      {.layers = layers_by_rule(config, [&](int64_t) { return slides; }), .mixture = Mixture{}});
}

void build_mistral3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({"tie_word_embeddings": true})");
  const std::string type = config.text("model_type", "mistral");
  if (type == "ministral3") return build_ministral3(builder, config);
  if (type != "mistral" && type != "ministral")
    config.refuse("model_type", "but text_config must be that of mistral, ministral or ministral3");
  build_mistral(builder, config);
}

}  // namespace riata
