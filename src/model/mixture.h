// A feed-forward of experts, as data.
#pragma once

#include "model/builder.h"

namespace riata {

// How a family's experts differ from Mixtral's, whose keys of the config all share.
struct Mixture {
  const char* inner_key = "intermediate_size";
  bool normalizes = true;
  // As gpt-oss has them: biased, transposed, interleaved and clamped, behind "router".
  bool is_clamped = false;
  // As Gemma 4 has them: beside the dense MLP, with norms of their own and a gain for each.
  bool is_beside_mlp = false;
};

// The weights' names start with `name`.
Experts build_experts(ModelBuilder& builder, const ModelConfig& config, const Mixture& mixture,
                      const std::string& name, Activation activation);

}  // namespace riata
