#include "model/decoder.h"
#include "model/families.h"

namespace riata {

void build_smollm3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({
      "vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 36, "num_attention_heads": 16,
      "num_key_value_heads": 4, "max_position_embeddings": 32768, "pad_token_id": 128004,
      "rope_theta": 2e6, "tie_word_embeddings": true})");
  const int64_t count = config.layers("num_hidden_layers", 36);
  // Despite its name, the list has a 1 for each layer that rotates.
  const auto listed =
      config.has("no_rope_layers") ? config.reals("no_rope_layers", count) : std::vector<double>();
  const auto rotates = [&](int64_t i) {
    return listed.empty() ? (i + 1) % config.size("no_rope_layer_interval", 4) != 0
                          : listed[i] != 0;
  };
  const bool has_window = config.has("sliding_window") && config.flag("use_sliding_window", false);
  const bool has_bias = config.flag("attention_bias", false);
  Decoder family{
      .layers = layers_by_type(config, [&](int64_t i) { return has_window && !rotates(i); }),
      .input_bias = has_bias,
      .output_bias = has_bias,
      .mlp_bias = config.flag("mlp_bias", false)};
  for (int64_t i = 0; i < count; ++i) family.layers[i].rotates = rotates(i);
  build_decoder(builder, config, family);
}

}  // namespace riata
