#include "engine/layout.h"

#include <fmt/format.h>

namespace riata {

std::string Layout::precision_name() const {
  if (fp8) return "fp8";
  if (precision == at::kFloat) return "fp32";
  return precision == at::kHalf ? "fp16" : "bf16";
}

std::string Layout::flags() const {
  std::string text = fmt::format("--zero {} --precision {} --micro-batch-tokens {} --recompute {}",
                                 zero, precision_name(), micro_batch_tokens,
                                 recompute == 0 ? "none" : std::to_string(recompute));
  if (offloads_optimizer()) text += offloads_weights() ? " --offload all" : " --offload optimizer";
  if (shard_within != 0) text += fmt::format(" --shard-within {}", shard_within);
  if (expert_parallel > 1) text += fmt::format(" --expert-parallel {}", expert_parallel);
  if (context_parallel > 1) text += fmt::format(" --context-parallel {}", context_parallel);
  if (stages > 1) text += fmt::format(" --pipeline-stages {}", stages);
  if (chunks_per_stage > 1) text += fmt::format(" --pipeline-chunks {}", chunks_per_stage);
  if (mlp_tile_tokens > 0) text += fmt::format(" --mlp-tile-tokens {}", mlp_tile_tokens);
  if (keeps_attention) text += " --keep-attention";
  if (offloads_inputs) text += " --offload-activations";
  if (prefetch > 1) text += fmt::format(" --prefetch {}", prefetch);
  return text;
}

}  // namespace riata
