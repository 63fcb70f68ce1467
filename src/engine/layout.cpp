#include "engine/layout.h"

#include <algorithm>

#include "base/error.h"
#include "model/model.h"
#include "options/options.h"

namespace riata {
namespace {

at::ScalarType read_precision(const Options& options, const Model& model,
                              const Allocation& allocation) {
  const std::string asked = options.text("precision");
  const bool lacks_bf16 = allocation.gpus && !allocation.ampere;
  if (asked == "bf16" && lacks_bf16) {
    throw InputError("GPUs older than Ampere have no bf16; use --precision fp16 or fp32");
  }
  if (asked == "fp8" && allocation.gpus && !allocation.hopper) {
    throw InputError("GPUs older than Hopper have no FP8; use --precision {}",
                     lacks_bf16 ? "fp16 or fp32" : "bf16");
  }
  if (asked == "fp16" && model.overflows_fp16) {
    throw InputError("this model's activations overflow in fp16; use --precision bf16 or fp32");
  }
  if (asked == "fp32" || (asked == "auto" && !allocation.gpus)) return at::kFloat;
  if (asked != "fp16" && !lacks_bf16) return at::kBFloat16;
  return model.overflows_fp16 ? at::kFloat : at::kHalf;
}

std::optional<int64_t> read_recompute(const std::string& asked, const Model& model) {
  if (asked == "auto") return std::nullopt;
  if (asked == "none") return 0;
  return asked == "all" ? model.blocks() : std::min<int64_t>(std::stoll(asked), model.blocks());
}

int read_shard_within(const std::string& asked, const Allocation& allocation) {
  if (asked == "all") return 0;
  const int group = asked == "node" ? allocation.ranks_per_node : std::stoi(asked);
  if (group >= allocation.ranks) return 0;
  if (allocation.ranks % group != 0) {
    throw InputError(
        "--shard-within {} makes groups of {}, which don't divide the {} ranks; give every node as "
        "many ranks, or choose another group",
        asked, group, allocation.ranks);
  }
  return group;
}

}  // namespace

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
  if (prefetch > 1) text += fmt::format(" --prefetch {}", prefetch);
  return text;
}

LayoutWishes read_wishes(const Options& options, const Model& model, const Allocation& allocation) {
  LayoutWishes wishes{.precision = read_precision(options, model, allocation),
                      .fp8 = options.text("precision") == "fp8",
                      .micro_batch_tokens = options.if_given<int64_t>("micro_batch_tokens"),
                      .recompute = read_recompute(options.text("recompute"), model),
                      .shard_within = read_shard_within(options.text("shard_within"), allocation),
                      .prefetch = options.if_given<int64_t>("prefetch")};
  if (options.text("zero") != "auto") wishes.zero = std::stoi(options.text("zero"));
  if (const std::string offload = options.text("offload"); offload != "none") {
    wishes.offload = offload == "all" ? Offload::kAll : Offload::kOptimizer;
  }
  return wishes;
}

}  // namespace riata
