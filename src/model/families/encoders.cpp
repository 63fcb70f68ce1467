// Encoders: BERT, RoBERTa and its kin, DistilBERT and FlauBERT.

#include <cmath>

#include "model/builder.h"
#include "model/families.h"

namespace riata {
namespace {

struct Embeddings {
  Weight* tokens;
  int64_t padding;
  Weight* positions;
  int64_t first_position;
  Weight* token_types;  // may be null
};

void add_embedding(ModelBuilder& builder, const Embeddings& tables, const std::string& norm_name,
                   double epsilon, double dropout) {
  builder.end_lookup([=](Context& context, const Batch& batch, Activations& flow) {
    const Tokens& input = batch.tokens;
    flow.rows = &input.rows;
    flow.hidden = embed(context, input.ids, *tables.tokens, tables.padding);
    if (tables.token_types != nullptr) {
      const bool has_types = input.types.defined() && tables.token_types->shape[0] > 1;
      flow.hidden =
          add(context, flow.hidden,
              embed(context, has_types ? input.types : input.ids.mul(0), *tables.token_types));
    }
    const at::Tensor places = input.positions.add(tables.first_position);
    flow.hidden = add(context, flow.hidden, embed(context, places, *tables.positions));
  });
  // A unit of its own, so that the backward pass needn't gather the tables for it.
  const Norm norm = builder.layer_norm(norm_name, tables.tokens->shape[1], epsilon);
  builder.end_unit("norm", [=](Context& context, const Batch&, Activations& flow) {
    const Value normed = normalize(context, flow.hidden, norm);
    flow.hidden = drop(context, normed, context.dropout(dropout, *flow.rows));
  });
}

Linear tied_head(ModelBuilder& builder, const ModelConfig& config, Weight* tokens,
                 const std::string& name, const std::string& bias_name) {
  if (!config.ties_head(true)) {
    config.refuse("tie_word_embeddings", "but Riata's encoders always tie their output layer");
  }
  return {
      builder.tie(name, tokens),
      builder.vector(
          {bias_name, {tokens->parts.front().shape[0]}, {}, {name + ".bias"}, /*by_token=*/true})};
}

// What lies between an encoder's first token and a classifier's last layer.
Transform pooling(const Projection& mix, bool with_tanh, double dropout_before, double dropout) {
  return [=](Context& context, const Value& hidden, const Sequences& rows) {
    const Value mixed =
        mix(context, drop(context, hidden, context.dropout(dropout_before, rows)), rows);
    const Value bent =
        with_tanh ? tanh(context, mixed) : activate(context, mixed, Activation::kRelu);
    return drop(context, bent, context.dropout(dropout, rows));
  };
}

Transform before_logits(const Projection& mix, Activation activation, Norm norm) {
  return [=](Context& context, const Value& hidden, const Sequences& rows) {
    return normalize(context, activate(context, mix(context, hidden, rows), activation), norm);
  };
}

}  // namespace

void build_bert(ModelBuilder& builder, const ModelConfig& config) {
  if (config.text("position_embedding_type", "absolute") != "absolute") {
    config.refuse("position_embedding_type", "but Riata has only absolute");
  }
  const bool is_bert = config.text("model_type", "") == "bert";
  const std::string prefix = is_bert ? "bert." : "roberta.";
  const int64_t width = config.size("hidden_size", 768);
  const int64_t inner = config.size("intermediate_size", 3072);
  const int64_t positions = config.size("max_position_embeddings", 512);
  const int64_t padding = config.token_id("pad_token_id", is_bert ? 0 : 1);
  const int64_t first_position = builder.family().first_position(padding);
  const double epsilon = config.real("layer_norm_eps", 1e-12);
  const double deviation = config.real("initializer_range", 0.02);
  const double dropout = config.dropout("hidden_dropout_prob", 0.1);
  const Activation activation = config.activation("hidden_act", "gelu");
  builder.describe({.optional_prefix = prefix,
                    .vocab_size = config.size("vocab_size", is_bert ? 30522 : 50265),
                    .max_length = positions - first_position,
                    .lora_targets = {"query", "value"}});

  const std::string tables = prefix + "embeddings.";
  const Embeddings embeddings{
      builder.token_table(tables + "word_embeddings", width, {0, deviation, 0, padding}), padding,
      builder.matrix({tables + "position_embeddings.weight",
                      {positions, width},
                      {0, deviation, 0, first_position - 1}}),
      first_position,
      builder.matrix({tables + "token_type_embeddings.weight",
                      {config.size("type_vocab_size", 2), width},
                      {0, deviation}})};
  add_embedding(builder, embeddings, tables + "LayerNorm", epsilon, dropout);

  const auto dense = [&](const std::string& name, int64_t inputs, int64_t outputs) {
    return builder.projection(inputs, {{name + "dense", outputs, deviation}}, Bias::kWith);
  };
  for (int64_t layer = 0; layer < config.layers("num_hidden_layers", 12); ++layer) {
    const std::string name = prefix + "encoder.layer." + std::to_string(layer) + ".";
    const auto self = [&](const char* end) {
      return Module{name + "attention.self." + end, width, deviation};
    };
    const SelfAttention attention{
        builder.projection(width, {self("query"), self("key"), self("value")}, Bias::kWith),
        dense(name + "attention.output.", width, width),
        even_heads(config, "num_attention_heads", 12, width),
        config.dropout("attention_probs_dropout_prob", 0.1)};
    const FeedForward mlp{dense(name + "intermediate.", width, inner),
                          dense(name + "output.", inner, width), activation};
    builder.end_block(
        {Norms::kAfter,
         {{builder.layer_norm(name + "attention.output.LayerNorm", width, epsilon), attention},
          {builder.layer_norm(name + "output.LayerNorm", width, epsilon), mlp}},
         dropout});
  }

  if (builder.classifier()) {
    builder.begin_head();
    const double rate = config.dropout("classifier_dropout", dropout);
    return builder.end_classifier(
        {is_bert ? "classifier" : "classifier.out_proj", 0, deviation}, Bias::kWith,
        pooling(dense(is_bert ? "bert.pooler." : "classifier.", width, width), /*with_tanh=*/true,
                is_bert ? 0 : rate, rate));
  }
  const std::string head = is_bert ? "cls.predictions." : "lm_head.";
  const Projection mix = dense(is_bert ? head + "transform." : head, width, width);
  const Norm norm =
      builder.layer_norm(head + (is_bert ? "transform.LayerNorm" : "layer_norm"), width, epsilon);
  const Transform transform = before_logits(mix, is_bert ? activation : Activation::kGelu, norm);
  builder.end_unit("loss", prediction(transform, tied_head(builder, config, embeddings.tokens,
                                                           head + "decoder", head + "bias")));
}

void build_distilbert(ModelBuilder& builder, const ModelConfig& config) {
  config.refuse_if_set("sinusoidal_pos_embds");
  constexpr double kEpsilon = 1e-12;
  const int64_t width = config.size("dim", 768);
  const int64_t inner = config.size("hidden_dim", 3072);
  const int64_t positions = config.size("max_position_embeddings", 512);
  const int64_t padding = config.token_id("pad_token_id", 0);
  const double deviation = config.real("initializer_range", 0.02);
  const double dropout = config.dropout("dropout", 0.1);
  const Activation activation = config.activation("activation", "gelu");
  builder.describe({.optional_prefix = "distilbert.",
                    .vocab_size = config.size("vocab_size", 30522),
                    .max_length = positions,
                    .lora_targets = {"q_lin", "v_lin"}});

  const std::string tables = "distilbert.embeddings.";
  const Embeddings embeddings{
      builder.token_table(tables + "word_embeddings", width, {0, deviation, 0, padding}), padding,
      builder.matrix({tables + "position_embeddings.weight", {positions, width}, {0, deviation}}),
      0, nullptr};
  add_embedding(builder, embeddings, tables + "LayerNorm", kEpsilon, dropout);

  const auto dense = [&](const std::string& name, int64_t inputs, int64_t outputs) {
    return builder.projection(inputs, {{name, outputs, deviation}}, Bias::kWith);
  };
  for (int64_t layer = 0; layer < config.layers("n_layers", 6); ++layer) {
    const std::string name = "distilbert.transformer.layer." + std::to_string(layer) + ".";
    const auto self = [&](const char* end) {
      return Module{name + "attention." + end, width, deviation};
    };
    const SelfAttention attention{
        builder.projection(width, {self("q_lin"), self("k_lin"), self("v_lin")}, Bias::kWith),
        dense(name + "attention.out_lin", width, width), even_heads(config, "n_heads", 12, width),
        config.dropout("attention_dropout", 0.1)};
    const FeedForward mlp{dense(name + "ffn.lin1", width, inner),
                          dense(name + "ffn.lin2", inner, width), activation};
    builder.end_block({Norms::kAfter,
                       {{builder.layer_norm(name + "sa_layer_norm", width, kEpsilon),
                         attention,
                         {},
                         /*drops=*/false},
                        {builder.layer_norm(name + "output_layer_norm", width, kEpsilon), mlp}},
                       dropout});
  }

  if (builder.classifier()) {
    builder.begin_head();
    return builder.end_classifier(
        {"classifier", 0, deviation}, Bias::kWith,
        pooling(dense("pre_classifier", width, width), /*with_tanh=*/false, 0,
                config.dropout("seq_classif_dropout", 0.2)));
  }
  const Projection mix = dense("vocab_transform", width, width);
  const Transform transform =
      before_logits(mix, activation, builder.layer_norm("vocab_layer_norm", width, kEpsilon));
  const Linear head =
      tied_head(builder, config, embeddings.tokens, "vocab_projector", "vocab_projector.bias");
  builder.end_unit("loss", prediction(transform, head));
}

void build_flaubert(ModelBuilder& builder, const ModelConfig& config) {
  for (const char* key : {"asm", "causal", "sinusoidal_embeddings"}) config.refuse_if_set(key);
  if (config.size("n_langs", 1) > 1)
    config.refuse("n_langs", "but Riata has no language embeddings");
  if (config.real("layerdrop", 0) > 0 && config.dropout("layerdrop", 0) > 0) {
    config.refuse("layerdrop", "but Riata never drops layers; set it to 0");
  }
  const int64_t width = config.size("emb_dim", 2048);
  const int64_t positions = config.size("max_position_embeddings", 512);
  const int64_t padding = config.token_id("pad_index", config.token_id("pad_token_id", 2));
  const double epsilon = config.real("layer_norm_eps", 1e-12);
  const double deviation = config.real("init_std", 0.02);
  const double table_deviation = config.real("embed_init_std", 1 / std::sqrt(2048));
  const double dropout = config.dropout("dropout", 0.1);
  builder.describe({.optional_prefix = "transformer.",
                    .vocab_size = config.size("n_words", config.size("vocab_size", 30145)),
                    .max_length = positions,
                    .lora_targets = {"q_lin", "v_lin"}});

  const Embeddings embeddings{
      builder.token_table("transformer.embeddings", width, {0, table_deviation, 0, padding}),
      padding,
      builder.matrix(
          {"transformer.position_embeddings.weight", {positions, width}, {0, table_deviation}}),
      0, nullptr};
  add_embedding(builder, embeddings, "transformer.layer_norm_emb", epsilon, dropout);

  const Norms norms = config.flag("pre_norm", false) ? Norms::kBefore : Norms::kAfter;
  for (int64_t layer = 0; layer < config.layers("n_layers", 12); ++layer) {
    const auto name = [&](const std::string& list) {
      return "transformer." + list + "." + std::to_string(layer);
    };
    const auto of_attention = [&](const char* end) {
      return Module{name("attentions") + end, width, deviation};
    };
    const SelfAttention attention{
        builder.projection(width,
                           {of_attention(".q_lin"), of_attention(".k_lin"), of_attention(".v_lin")},
                           Bias::kWith),
        builder.projection(width, {of_attention(".out_lin")}, Bias::kWith),
        even_heads(config, "n_heads", 16, width), config.dropout("attention_dropout", 0.1)};
    const FeedForward mlp{
        builder.projection(width, {{name("ffns") + ".lin1", 4 * width, deviation}}, Bias::kWith),
        builder.projection(4 * width, {{name("ffns") + ".lin2", width, deviation}}, Bias::kWith),
        config.flag("gelu_activation", true) ? Activation::kGelu : Activation::kRelu};
    builder.end_block({norms,
                       {{builder.layer_norm(name("layer_norm1"), width, epsilon), attention},
                        {builder.layer_norm(name("layer_norm2"), width, epsilon), mlp}},
                       dropout});
  }

  const Transform unchanged = [](Context&, const Value& hidden, const Sequences&) {
    return hidden;
  };
  builder.end_unit(
      "loss", prediction(unchanged, tied_head(builder, config, embeddings.tokens, "pred_layer.proj",
                                              "pred_layer.proj.bias")));
}

}  // namespace riata
