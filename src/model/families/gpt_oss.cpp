#include "model/decoder.h"
#include "model/families.h"

namespace riata {

void build_gpt_oss(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({
      "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "head_dim": 64,
      "num_hidden_layers": 36, "num_attention_heads": 64, "num_key_value_heads": 8,
      "num_experts": 128, "num_experts_per_tok": 4, "sliding_window": 128, "rms_norm_eps": 1e-5,
      "max_position_embeddings": 131072, "rope_theta": 150000,
      "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
          "original_max_position_embeddings": 4096}})");
  if (config.real("swiglu_limit", kernels::kClampLimit) != kernels::kClampLimit)
    config.refuse("swiglu_limit", "but Riata, like transformers, has only 7");
  const bool has_bias = config.flag("attention_bias", true);
  build_decoder(builder, config,
                {.layers = layers_by_type(config, [](int64_t i) { return i % 2 == 0; }),
                 .input_bias = has_bias,
                 .output_bias = has_bias,
                 .has_sinks = true,
                 .mixture = Mixture{.is_clamped = true}});
}

}  // namespace riata
