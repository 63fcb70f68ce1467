#include "model/decoder.h"
#include "model/families.h"

namespace riata {

void build_granite(ModelBuilder& builder, const ModelConfig& config) {
  const bool has_bias = config.flag("attention_bias", false);
  const double divisor = config.real("logits_scaling", 1);
  if (divisor == 0) config.refuse("logits_scaling", "but must be above 0");
  build_decoder(builder, config,
                {.input_bias = has_bias,
                 .output_bias = has_bias,
                 .mlp_bias = config.flag("mlp_bias", false),
                 .embedding_scale = config.real("embedding_multiplier", 1),
                 .branch_scale = config.real("residual_multiplier", 1),
                 .score_scale = config.real("attention_multiplier", 1),
                 .logit_scale = 1 / divisor});
}

}  // namespace riata
