#include "model/decoder.h"
#include "model/families.h"

namespace riata {

void build_phi3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({
      "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "rms_norm_eps": 1e-5,
      "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
      "pad_token_id": 32000})");
  const bool slides = config.has("sliding_window");
  build_decoder(builder, config,
                {.layers = layers_by_rule(config, [&](int64_t) { return slides; }),
                 .fused_on_disk = true,
                 .branch_dropout = config.dropout("resid_pdrop", 0),
                 .partial_rotary = true,
                 .yarn_is_longrope = true});
}

}  // namespace riata
