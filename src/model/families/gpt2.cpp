#include <cmath>

#include "model/builder.h"
#include "model/families.h"

namespace riata {
namespace {

void add_block(ModelBuilder& builder, const ModelConfig& config, int64_t width, int64_t layer) {
  const std::string name = "transformer.h." + std::to_string(layer) + ".";
  const int64_t inner = config.size("n_inner", 4 * width);
  const double epsilon = config.real("layer_norm_epsilon", 1e-5);
  const double deviation = config.real("initializer_range", 0.02);
  // What writes to the residual stream starts smaller, the more such layers there are.
  const double residual_deviation = deviation / std::sqrt(2 * config.layers("n_layer", 12));

  Attention shape = even_heads(config, "n_head", 12, width);
  shape.causal = true;
  if (!config.flag("scale_attn_weights", true)) shape.scale = 1;
  if (config.flag("scale_attn_by_inverse_layer_idx", false))
    shape.scale /= static_cast<double>(layer + 1);

  const auto layer_of = [&](int64_t inputs, const Module& module) {
    return builder.projection(inputs, {module}, Bias::kWith);
  };
  builder.end_block(
      {Norms::kBefore,
       {{builder.layer_norm(name + "ln_1", width, epsilon),
         SelfAttention{layer_of(width, {name + "attn.c_attn", 3 * width, deviation}),
                       layer_of(width, {name + "attn.c_proj", width, residual_deviation}), shape,
                       config.dropout("attn_pdrop", 0.1)}},
        {builder.layer_norm(name + "ln_2", width, epsilon),
         FeedForward{layer_of(width, {name + "mlp.c_fc", inner, deviation}),
                     layer_of(inner, {name + "mlp.c_proj", width, residual_deviation}),
                     config.activation("activation_function", "gelu_new")}}},
       config.dropout("resid_pdrop", 0.1)});
}

}  // namespace

void build_gpt2(ModelBuilder& builder, const ModelConfig& config) {
  const int64_t width = config.size("n_embd", 768);
  const int64_t max_length = config.size("n_positions", 1024);
  const Initializer initializer{0, config.real("initializer_range", 0.02)};
  const double dropout = config.dropout("embd_pdrop", 0.1);
  builder.describe({.optional_prefix = "transformer.",
                    .vocab_size = config.size("vocab_size", 50257),
                    .max_length = max_length,
                    .lora_targets = {"c_attn"}});

  Weight* tokens = builder.token_table("transformer.wte", width, initializer);
  Weight* positions = builder.matrix({"transformer.wpe.weight", {max_length, width}, initializer});
  builder.end_lookup([=](Context& context, const Batch& batch, Activations& flow) {
    const Value token = embed(context, batch.tokens.ids, *tokens);
    const Value sum = add(context, token, embed(context, batch.tokens.positions, *positions));
    flow.hidden = drop(context, sum, context.dropout(dropout, *flow.rows));
  });

  for (int64_t layer = 0; layer < config.layers("n_layer", 12); ++layer) {
    add_block(builder, config, width, layer);
  }

  const Norm norm =
      builder.layer_norm("transformer.ln_f", width, config.real("layer_norm_epsilon", 1e-5));
  if (builder.classifier())
    return builder.end_classifier({"score", 0, initializer.deviation}, Bias::kWithout,
                                  only_norm(norm));
  builder.end_unit("loss", prediction(only_norm(norm),
                                      {builder.head("lm_head", tokens, config.ties_head(true))}));
}

}  // namespace riata
