#include <cmath>

#include "model/decoder.h"
#include "model/families.h"

namespace riata {
namespace {

constexpr std::string_view kGemma4Defaults = R"({
    "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,
    "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131072,
    "tie_word_embeddings": true, "sliding_window": 512, "hidden_size_per_layer_input": 256,
    "vocab_size_per_layer_input": 262144,
    "rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, "full_attention":
        {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";

// The last few layers take the keys and values of the last one of their type before them.
void share_keys(const ModelConfig& config, std::vector<Decoder::Layer>& layers) {
  const int64_t first = std::ssize(layers) - config.count("num_kv_shared_layers", 0);
  size_t lenders = 0;
  for (int64_t i = std::max<int64_t>(first, 0); i < std::ssize(layers); ++i) {
    int64_t lender = first - 1;
    while (lender >= 0 && layers[lender].slides != layers[i].slides) --lender;
    if (lender < 0) config.refuse("num_kv_shared_layers", "which leaves a layer none to share");
    if (!layers[lender].lends) layers[lender].lends = lenders++;
    layers[i].borrows = layers[lender].lends;
    if (config.flag("use_double_wide_mlp", false))
      layers[i].inner_size = 2 * config.size("intermediate_size", 0);
  }
}

std::vector<Decoder::Layer> gemma4_layers(const ModelConfig& config) {
  auto layers = layers_by_type(config, [](int64_t i) { return (i + 1) % 6 != 0; });
  layers.back().slides = false;  // whatever the config says, as in transformers
  for (Decoder::Layer& layer : layers) {
    if (layer.slides) continue;
    layer.head_size = config.size("global_head_dim", 512);
    layer.keys_are_values = config.flag("attention_k_eq_v", false);
    if (layer.keys_are_values) layer.key_heads = config.size("num_global_key_value_heads", 0);
  }
  share_keys(config, layers);
  return layers;
}

}  // namespace

void build_gemma4(ModelBuilder& builder, const ModelConfig& given) {
  const ModelConfig config = given.with_defaults(kGemma4Defaults);
  const bool has_bias = config.flag("attention_bias", false);
  Decoder family{.layers = gemma4_layers(config),
                 .input_bias = has_bias,
                 .output_bias = has_bias,
                 .query_key_norms = Decoder::QueryKeyNorms::kEachHead,
                 .norms_values = true,
                 .branch_norms = Decoder::BranchNorms::kBoth,
                 .activation_key = "hidden_activation",
                 .layer_input_size = config.count("hidden_size_per_layer_input", 0),
                 .scales_blocks = true,
                 .embedding_scale = std::sqrt(config.size("hidden_size", 0)),
                 .score_scale = 1,
                 .logit_cap = config.real("final_logit_softcapping", 0)};
  if (config.flag("enable_moe_block", false))
    family.mixture = Mixture{.inner_key = "moe_intermediate_size", .is_beside_mlp = true};
  build_decoder(builder, config, family);
}

}  // namespace riata
