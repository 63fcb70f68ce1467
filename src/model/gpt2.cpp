#include <fmt/format.h>

#include <cmath>

#include "model/builder.h"
#include "ops/attention.h"

namespace riata {
namespace {

Linear conv1d(ModelBuilder& builder, const std::string& name, int64_t inputs, int64_t outputs,
              double deviation) {
  return {.weight = builder.matrix({name + ".weight", {inputs, outputs}, {0, deviation}}),
          .bias = builder.vector({name + ".bias", {outputs}}),
          .transposed = true};
}

void add_block(ModelBuilder& builder, const ModelConfig& config, int64_t layer) {
  const std::string name = fmt::format("transformer.h.{}.", layer);
  const int64_t width = config.size("n_embd", 768);
  const int64_t inner = config.size("n_inner", 4 * width);
  const int64_t heads = config.size("n_head", 12);
  if (width % heads != 0) config.refuse("n_head", "which doesn't divide n_embd");
  const double epsilon = config.real("layer_norm_epsilon", 1e-5);
  const double deviation = config.real("initializer_range", 0.02);
  // What writes to the residual stream starts smaller, the more such layers there are.
  const double residual_deviation = deviation / std::sqrt(2 * config.layers("n_layer", 12));
  const double attention_dropout = config.dropout("attn_pdrop", 0.1);
  const double dropout = config.dropout("resid_pdrop", 0.1);
  const Activation activation = config.activation("activation_function", "gelu_new");

  Attention attention{heads, heads, width / heads, /*scale=*/1, /*causal=*/true};
  if (config.flag("scale_attn_weights", true)) attention.scale /= std::sqrt(attention.head_size);
  if (config.flag("scale_attn_by_inverse_layer_idx", false)) {
    attention.scale /= static_cast<double>(layer + 1);
  }

  const Norm norm_1 = builder.layer_norm(name + "ln_1", width, epsilon);
  const Linear qkv = conv1d(builder, name + "attn.c_attn", width, 3 * width, deviation);
  const Linear mix = conv1d(builder, name + "attn.c_proj", width, width, residual_deviation);
  const Norm norm_2 = builder.layer_norm(name + "ln_2", width, epsilon);
  const Linear up = conv1d(builder, name + "mlp.c_fc", width, inner, deviation);
  const Linear down = conv1d(builder, name + "mlp.c_proj", inner, width, residual_deviation);

  builder.end_unit([=](Context& context, const Batch& batch, Activations& flow) {
    const Sequences& rows = batch.sequences;
    Value x = linear(context, normalize(context, flow.hidden, norm_1), qkv);
    x = self_attention(context, x, attention, rows, context.dropout(attention_dropout, rows));
    x = linear(context, x, mix);
    x = add_normalize(context, flow.hidden, x, context.dropout(dropout, rows), norm_2);
    x = linear(context, activate(context, linear(context, x, up), activation), down);
    flow.hidden = add(context, flow.hidden, x, context.dropout(dropout, rows));
  });
}

}  // namespace

Model build_gpt2(const ModelConfig& config) {
  config.refuse_if_set("add_cross_attention");
  const int64_t width = config.size("n_embd", 768);
  const int64_t max_length = config.size("n_positions", 1024);
  const double deviation = config.real("initializer_range", 0.02);
  const double dropout = config.dropout("embd_pdrop", 0.1);
  ModelBuilder builder({.optional_prefix = "transformer.",
                        .vocab_size = config.size("vocab_size", 50257),
                        .max_length = max_length});

  Weight* tokens = builder.token_table("transformer.wte", width, deviation);
  Weight* positions =
      builder.matrix({"transformer.wpe.weight", {max_length, width}, {0, deviation}});
  builder.end_embedding([=](Context& context, const Batch& batch, Activations& flow) {
    const Value token = embed(context, batch.ids, *tokens);
    const Value sum = add(context, token, embed(context, batch.sequences.position, *positions));
    flow.hidden = drop(context, sum, context.dropout(dropout, batch.sequences));
  });

  for (int64_t layer = 0; layer < config.layers("n_layer", 12); ++layer) {
    add_block(builder, config, layer);
  }

  const Norm norm =
      builder.layer_norm("transformer.ln_f", width, config.real("layer_norm_epsilon", 1e-5));
  builder.end_with_loss(
      norm, {builder.head("lm_head", tokens, config.flag("tie_word_embeddings", true))});
  return builder.finish();
}

}  // namespace riata
