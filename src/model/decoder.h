// Llama and its relatives, as data.
#pragma once

#include <functional>

#include "model/mixture.h"

namespace riata {

// How a family differs from Llama.
struct Decoder {
  enum class QueryKeyNorms : uint8_t { kNone, kEachHead, kAllHeads };
  enum class BranchNorms : uint8_t { kInput, kOutput, kBoth };
  struct Layer {
    bool slides = false;  // over the config's sliding_window
    bool rotates = true;
    bool is_dense = false;      // though the family has experts
    bool is_recurrent = false;  // a gated DeltaNet in place of attention
    // Where these aren't 0, they stand in for the config's.
    int64_t head_size = 0, key_heads = 0, inner_size = 0;
    // As in SelfAttention.
    bool keys_are_values = false;
    std::optional<size_t> lends, borrows;
  };

  std::vector<Layer> layers;  // empty if all are as Llama's
  bool input_bias = false;    // of the queries, keys and values
  bool output_bias = false;
  bool mlp_bias = false;
  bool fused_on_disk = false;    // as qkv_proj and gate_up_proj
  bool fused_delta_net = false;  // as in_proj_qkvz and in_proj_ba
  QueryKeyNorms query_key_norms = QueryKeyNorms::kNone;
  bool norms_values = false;  // by head, with no weight
  bool gates_attention = false;
  BranchNorms branch_norms = BranchNorms::kInput;
  float norm_offset = 0;  // added to a norm's weight
  const char* activation_key = "hidden_act";
  double branch_dropout = 0;
  bool has_sinks = false;
  std::optional<Mixture> mixture;
  int64_t shared_expert = 0;     // the inner size of one that every token takes, behind a gate
  int64_t layer_input_size = 0;  // if each block has an embedding of its own
  bool scales_blocks = false;    // by a stored constant

  double embedding_scale = 1;
  double branch_scale = 1;
  std::optional<double> score_scale;  // by default, one over the root of the head's size
  double logit_scale = 1;
  double score_cap = 0;
  double logit_cap = 0;

  bool partial_rotary = false;
  bool yarn_is_longrope = false;
  bool growing_queries = false;
  // For a config with one rotary embedding: the base of an unscaled one for the sliding layers.
  std::optional<double> sliding_rope_theta;
};

// Every layer, sliding where `slides` says so.
std::vector<Decoder::Layer> layers_by_rule(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides);
// Whether each layer is of that type, as the config's layer_types say, or else the rule. The only
// other type is full_attention.
std::vector<bool> layers_of_type(const ModelConfig& config, const std::string& type,
                                 const std::function<bool(int64_t)>& rule);
// Every layer, sliding where it is of that type.
std::vector<Decoder::Layer> layers_by_type(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides);

// The config's defaults are Llama's.
void build_decoder(ModelBuilder& builder, const ModelConfig& config, const Decoder& family);

}  // namespace riata
