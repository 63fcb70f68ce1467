#include "model/decoder.h"
#include "model/families.h"

namespace riata {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32,
    "max_position_embeddings": 32768, "sliding_window": 4096})";

std::vector<Decoder::Layer> layers_of(const ModelConfig& config) {
  const bool has_window = config.has("sliding_window") && config.flag("use_sliding_window", false);
  const double first = config.real("max_window_layers", 28);
  return layers_by_type(config,
                        [&](int64_t i) { return has_window && static_cast<double>(i) >= first; });
}

}  // namespace

void build_qwen2(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(kDefaults);
  build_decoder(builder, config, {.layers = layers_of(config), .input_bias = true});
}

void build_qwen3(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(R"({"head_dim": 128})").with_defaults(kDefaults);
  const bool has_bias = config.flag("attention_bias", false);
  build_decoder(builder, config,
                {.layers = layers_of(config),
                 .input_bias = has_bias,
                 .output_bias = has_bias,
                 .query_key_norms = Decoder::QueryKeyNorms::kEachHead});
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
