#include "model/decoder.h"
#include "model/families.h"

namespace riata {

void build_llama(ModelBuilder& builder, const ModelConfig& config) {
  const bool has_bias = config.flag("attention_bias", false);
  build_decoder(builder, config,
                {.input_bias = has_bias,
                 .output_bias = has_bias,
                 .mlp_bias = config.flag("mlp_bias", false)});
}

}  // namespace riata
