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
  if (prefetch > 1) text += fmt::format(" --prefetch {}", prefetch);
  return text;
}

}  // namespace riata
