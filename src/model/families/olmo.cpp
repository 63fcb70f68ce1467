#include "model/decoder.h"
#include "model/families.h"

namespace riata {
namespace {

constexpr std::string_view kOlmoDefaults =
    R"({"vocab_size": 50304, "rms_norm_eps": 1e-5, "pad_token_id": 1, "sliding_window": 4096})";

Decoder olmo(const ModelConfig& config) {
  const bool has_bias = config.flag("attention_bias", false);
  return {.input_bias = has_bias,
          .output_bias = has_bias,
          .query_key_norms = Decoder::QueryKeyNorms::kAllHeads,
          .branch_norms = Decoder::BranchNorms::kOutput};
}

}  // namespace

void build_olmo2(ModelBuilder& builder, const ModelConfig& given) {
  build_decoder(builder, given.with_defaults(kOlmoDefaults), olmo(given));
}

void build_olmo3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(kOlmoDefaults);
  Decoder family = olmo(config);
  family.layers = layers_by_type(config, [](int64_t i) { return (i + 1) % 4 != 0; });
  // OLMo 3 was trained with YaRN on its full layers alone, which is what rope_scaling means in
  // transformers 4. In transformers 5, one set of rope_parameters serves every layer.
  if (config.has("rope_scaling")) family.sliding_rope_theta = config.real("rope_theta", 1e4);
  build_decoder(builder, config, family);
}

void build_olmoe(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given
                                 .with_defaults(R"({
      "hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
      "num_attention_heads": 16, "max_position_embeddings": 4096, "num_experts": 64,
      "num_experts_per_tok": 8, "router_aux_loss_coef": 0.01})")
                                 .with_defaults(kOlmoDefaults);
  config.refuse_if_set("clip_qkv");
  Decoder family = olmo(config);
  family.branch_norms = Decoder::BranchNorms::kInput;
  family.mixture = Mixture{.normalizes = config.flag("norm_topk_prob", false)};
  build_decoder(builder, config, family);
}

}  // namespace riata
