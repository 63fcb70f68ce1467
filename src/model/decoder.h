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
    bool is_dense = false;  // though the family has experts
  };

  std::vector<Layer> layers;  // empty if all are as Llama's
  bool input_bias = false;    // of the queries, keys and values
  bool output_bias = false;
  bool mlp_bias = false;
  bool fused_on_disk = false;  // as qkv_proj and gate_up_proj
  QueryKeyNorms query_key_norms = QueryKeyNorms::kNone;
  BranchNorms branch_norms = BranchNorms::kInput;
  float norm_offset = 0;  // added to a norm's weight
  const char* activation_key = "hidden_act";
  double branch_dropout = 0;
  bool has_sinks = false;
  std::optional<Mixture> mixture;
  int64_t shared_expert = 0;  // the inner size of one that every token takes, behind a gate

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
// The same, but the config's layer_types come first.
std::vector<Decoder::Layer> layers_by_type(const ModelConfig& config,
                                           const std::function<bool(int64_t)>& slides);

// The config's defaults are Llama's.
void build_decoder(ModelBuilder& builder, const ModelConfig& config, const Decoder& family);

}  // namespace riata
