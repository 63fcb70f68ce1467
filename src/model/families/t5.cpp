#include <algorithm>
#include <cmath>
#include <limits>

#include "model/builder.h"
#include "model/families.h"
#include "ops/key_value_cache.h"
#include "ops/positions.h"

namespace riata {
namespace {

// Near keys have a bucket each; further ones share buckets that widen logarithmically.
struct Buckets {
  int64_t count;
  int64_t max_distance;
  bool causal;

  // `offset` is the key's position less the query's.
  [[nodiscard]] int64_t of(int64_t offset) const {
    const int64_t a_side = causal ? count : count / 2;
    const int64_t first = !causal && offset > 0 ? a_side : 0;
    const int64_t distance = causal ? std::max<int64_t>(-offset, 0) : std::abs(offset);
    const int64_t exact = a_side / 2;
    if (distance < exact) return first + distance;
    // In fp32 and in this order, as transformers has it, or the edges would move.
    const float share = std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
                        static_cast<float>(std::log(static_cast<double>(max_distance) /
                                                    static_cast<double>(exact)));
    const auto wide = static_cast<int64_t>(share * static_cast<float>(a_side - exact));
    return first + std::min(exact + wide, a_side - 1);
  }

  [[nodiscard]] at::Tensor up_to(int64_t length, at::Device device) const {
    std::vector<int64_t> ids;
    for (int64_t offset = 1 - length; offset < length; ++offset) ids.push_back(of(offset));
    return upload(host_tensor(ids, device), device);
  }
};

// Builds the encoder's or the decoder's units.
class Stack {
 public:
  Stack(ModelBuilder& builder, const ModelConfig& config, bool is_decoder)
      : builder_(builder), config_(config), is_decoder_(is_decoder) {}

  void add_embedding(Weight* tokens) const {
    const Buckets buckets{config_.size("relative_attention_num_buckets", 32),
                          config_.size("relative_attention_max_distance", 128), is_decoder_};
    if (buckets.count < 4 || buckets.max_distance <= buckets.count / 2) {
      config_.refuse("relative_attention_num_buckets", "but must be from 4 to twice the distance");
    }
    builder_.tie(name_ + ".embed_tokens", tokens);
    Weight* biases =
        builder_.vector({name_ + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                         {buckets.count, heads_},
                         {0, deviation(width_)}});
    builder_.end_lookup([=, dropout = dropout_](Context& context, const Batch& batch,
                                                Activations& flow) {
      const Tokens& input = buckets.causal ? batch.tokens : batch.source;
      const KeyValueCache* cache = context.cache();
      const int64_t length =
          cache != nullptr && cache->is_filled() ? cache->length() : input.rows.longest;
      flow.rows = &input.rows;
      flow.hidden =
          drop(context, embed(context, input.ids, *tokens), context.dropout(dropout, input.rows));
      flow.position_bias = bias_by_offset(
          context, embed(context, buckets.up_to(length, input.ids.device()), *biases));
    });
  }

  void add_blocks(int64_t count) const {
    for (int64_t block = 0; block < count; ++block) {
      std::vector<Sublayer> sublayers;
      const auto add_sublayer = [&](auto make_branch) {
        const std::string name = name_ + ".block." + std::to_string(block) + ".layer." +
                                 std::to_string(sublayers.size()) + ".";
        sublayers.push_back({norm(name + "layer_norm"), (this->*make_branch)(name)});
      };
      add_sublayer(&Stack::self_attention);
      if (is_decoder_) add_sublayer(&Stack::cross_attention);
      add_sublayer(&Stack::feed_forward);
      builder_.end_block({Norms::kBefore, sublayers, dropout_});
    }
  }

  // The final norm and dropout.
  [[nodiscard]] Transform output(double factor) const {
    return [last = norm(name_ + ".final_layer_norm"), dropout = dropout_, factor](
               Context& context, const Value& hidden, const Sequences& rows) {
      const Value normed = normalize(context, hidden, last);
      return scale(context, drop(context, normed, context.dropout(dropout, rows)), factor);
    };
  }

 private:
  [[nodiscard]] double deviation(int64_t inputs) const { return factor_ / std::sqrt(inputs); }

  [[nodiscard]] Norm norm(const std::string& name) const {
    return builder_.rms_norm(name, width_, config_.real("layer_norm_epsilon", 1e-6), factor_);
  }

  // T5 doesn't scale its scores; its queries start smaller instead.
  [[nodiscard]] Projection to_heads(const std::string& name, std::string_view letters) const {
    std::vector<Module> modules;
    for (const char letter : letters) {
      modules.push_back({name + letter, heads_ * head_size_,
                         deviation(letter == 'q' ? width_ * head_size_ : width_)});
    }
    return builder_.projection(width_, modules, Bias::kWithout);
  }

  [[nodiscard]] Projection to_width(const std::string& name, int64_t inputs) const {
    return builder_.projection(inputs, {{name, width_, deviation(inputs)}}, Bias::kWithout);
  }

  [[nodiscard]] Branch self_attention(const std::string& layer) const {
    const std::string name = layer + "SelfAttention.";
    return SelfAttention{to_heads(name, "qkv"),
                         to_width(name + "o", heads_ * head_size_),
                         {heads_, heads_, head_size_, 1, is_decoder_},
                         dropout_};
  }

  [[nodiscard]] Branch cross_attention(const std::string& layer) const {
    const std::string name = layer + "EncDecAttention.";
    return CrossAttention{to_heads(name, "q"),
                          to_heads(name, "kv"),
                          to_width(name + "o", heads_ * head_size_),
                          {heads_, heads_, head_size_, 1},
                          dropout_};
  }

  [[nodiscard]] Branch feed_forward(const std::string& layer) const {
    const std::string name = layer + "DenseReluDense.";
    const int64_t inner = config_.size("d_ff", 2048);
    const std::string kind = config_.text("feed_forward_proj", "relu");
    const bool gated = config_.flag("is_gated_act", kind.starts_with("gated-"));
    const std::string function =
        kind == "gated-gelu" ? "gelu_new" : kind.substr(kind.find('-') + 1);
    std::vector<Module> up{{name + (gated ? "wi_0" : "wi"), inner, deviation(width_)}};
    if (gated) up.push_back({name + "wi_1", inner, deviation(width_)});
    return FeedForward{builder_.projection(width_, up, Bias::kWithout),
                       to_width(name + "wo", inner), config_.activation("dense_act_fn", function),
                       gated, dropout_};
  }

  ModelBuilder& builder_;
  const ModelConfig& config_;
  bool is_decoder_;
  std::string name_ = is_decoder_ ? "decoder" : "encoder";
  int64_t width_ = config_.size("d_model", 512);
  int64_t heads_ = config_.size("num_heads", 8);
  int64_t head_size_ = config_.size("d_kv", 64);
  double factor_ = config_.real("initializer_factor", 1);
  double dropout_ = config_.dropout("dropout_rate", 0.1);
};

}  // namespace

void build_t5(ModelBuilder& builder, const ModelConfig& config) {
  const int64_t width = config.size("d_model", 512);
  const int64_t layers = config.layers("num_layers", 6);
  const int64_t start =
      config.token_id("decoder_start_token_id", config.token_id("pad_token_id", 0));
  if (start < 0) config.refuse("decoder_start_token_id", "but the decoder needs a first token");
  builder.describe({.vocab_size = config.size("vocab_size", 32128),
                    .max_length = std::numeric_limits<int32_t>::max(),
                    .overflows_fp16 = true,
                    .lora_targets = {"q", "v"},
                    .decoder_start_id = start});
  Weight* tokens = builder.token_table("shared", width, {0, config.real("initializer_factor", 1)});

  const Stack encoder(builder, config, /*is_decoder=*/false);
  encoder.add_embedding(tokens);
  encoder.add_blocks(layers);
  builder.end_unit("norm",
                   [output = encoder.output(1)](Context& context, const Batch&, Activations& flow) {
                     flow.encoded = output(context, flow.hidden, *flow.rows);
                   });

  builder.begin_decoder();
  const Stack decoder(builder, config, /*is_decoder=*/true);
  decoder.add_embedding(tokens);
  decoder.add_blocks(config.layers("num_decoder_layers", layers));
  // The first T5 scales its output and ties its head; FLAN-T5 does neither. transformers 4 says so
  // with one key, and 5 with another.
  const bool scales =
      config.flag("scale_decoder_outputs", config.flag("tie_word_embeddings", true));
  const Transform output = decoder.output(scales ? 1 / std::sqrt(width) : 1);
  builder.end_unit("loss",
                   prediction(output, {builder.head("lm_head", tokens, config.ties_head(true))}));
}

}  // namespace riata
