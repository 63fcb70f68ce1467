#include <cmath>

#include "model/decoder.h"
#include "model/families.h"

namespace riata {
namespace {

constexpr std::string_view kGemmaDefaults = R"({
    "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
    "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 8192,
    "tie_word_embeddings": true, "sliding_window": 4096})";

// One layer in each `period` sees the whole example.
Decoder gemma(const ModelConfig& config, int64_t period) {
  const bool has_bias = config.flag("attention_bias", false);
  const double divisor = config.real("query_pre_attn_scalar", 256);
  if (divisor == 0) config.refuse("query_pre_attn_scalar", "but must be above 0");
  return {.layers = layers_by_type(config, [&](int64_t i) { return (i + 1) % period != 0; }),
          .input_bias = has_bias,
          .output_bias = has_bias,
          .branch_norms = Decoder::BranchNorms::kBoth,
          .norm_offset = 1,
          .activation_key = "hidden_activation",
          .embedding_scale = std::sqrt(config.size("hidden_size", 0)),
          .score_scale = 1 / std::sqrt(divisor),
          .score_cap = config.real("attn_logit_softcapping", 0),
          .logit_cap = config.real("final_logit_softcapping", 0)};
}

}  // namespace

void build_gemma(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given
                                 .with_defaults(R"({
      "hidden_size": 3072, "intermediate_size": 24576, "num_hidden_layers": 28,
      "num_attention_heads": 16, "num_key_value_heads": 16, "hidden_act": "gelu_pytorch_tanh"})")
                                 .with_defaults(kGemmaDefaults);
  const bool has_bias = config.flag("attention_bias", false);
  build_decoder(builder, config,
                {.input_bias = has_bias,
                 .output_bias = has_bias,
                 .norm_offset = 1,
                 .embedding_scale = std::sqrt(config.size("hidden_size", 0))});
}

void build_gemma2(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config =
      given.with_defaults(kGemmaDefaults)
          .with_defaults(R"({"attn_logit_softcapping": 50, "final_logit_softcapping": 30})");
  build_decoder(builder, config, gemma(config, 2));
}

void build_gemma3(ModelBuilder& builder, const ModelConfig& given) {
  constexpr std::string_view kOwn =
      R"({"vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6})";
  const ModelConfig config = given.with_defaults(kOwn).with_defaults(kGemmaDefaults);
  // transformers reads this cap and never applies it, so what it means is open.
  config.refuse_if_set("attn_logit_softcapping");
  Decoder family = gemma(config, config.size("sliding_window_pattern", 6));
  family.query_key_norms = Decoder::QueryKeyNorms::kEachHead;
  family.sliding_rope_theta = config.real("rope_local_base_freq", 1e4);
  build_decoder(builder, config, family);
}

void build_gemma3_multimodal(ModelBuilder& builder, const ModelConfig& config) {
  config.refuse_if_set("final_logit_softcapping");  // likewise
  build_gemma3(builder, config);
}

}  // namespace riata
