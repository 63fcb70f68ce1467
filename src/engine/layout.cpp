#include "engine/layout.h"

#include "base/error.h"
#include "cluster/world.h"
#include "model/model.h"
#include "ops/device.h"
#include "options/options.h"

namespace riata {

at::ScalarType choose_precision(const Options& options, const World& world, at::Device device,
                                const Model& model) {
  const std::string asked = options.text("precision");
  const bool lacks_bf16 = world.any(device.is_cuda() && !is_ampere_or_later(device));
  if (asked == "bf16" && lacks_bf16) {
    throw InputError("GPUs older than Ampere have no bf16; use --precision fp16 or fp32");
  }
  if (asked == "fp16" && model.overflows_fp16) {
    throw InputError("this model's activations overflow in fp16; use --precision bf16 or fp32");
  }
  if (asked == "fp32" || (asked == "auto" && device.is_cpu())) return at::kFloat;
  if (asked != "fp16" && !lacks_bf16) return at::kBFloat16;
  return model.overflows_fp16 ? at::kFloat : at::kHalf;
}

std::string Layout::precision_name() const {
  if (precision == at::kFloat) return "fp32";
  return precision == at::kHalf ? "fp16" : "bf16";
}

double state_bytes(const Layout& layout, const Model& model, int ranks) {
  const auto share = [&](bool sharded) { return sharded ? 1.0 / ranks : 1.0; };
  // In fp32 the weights are their own master copy.
  const int optimizer = layout.precision == at::kFloat ? 8 : 12;
  const auto weights = static_cast<double>(c10::elementSize(layout.precision));
  return static_cast<double>(model.trained_parameters()) *
             (optimizer * share(layout.shards_optimizer()) + 4 * share(layout.shards_gradients())) +
         static_cast<double>(model.parameters()) * weights * share(layout.shards_weights());
}

Layout choose_layout(const Options& options, const World& world, at::Device device,
                     const Model& model, const std::optional<Layout>& saved) {
  Layout layout{.device = device,
                .precision = choose_precision(options, world, device, model),
                .micro_batch_tokens = device.is_cuda() ? 8192 : 2048};
  if (saved && options.text("precision") == "auto") {
    const bool can_run =
        saved->precision != at::kBFloat16 || device.is_cpu() || layout.precision == at::kBFloat16;
    if (can_run) layout.precision = saved->precision;
  }
  if (options.given("micro_batch_tokens")) {
    layout.micro_batch_tokens = options.integer("micro_batch_tokens");
  } else if (saved) {
    layout.micro_batch_tokens = saved->micro_batch_tokens;
  }
  if (options.text("zero") != "auto") {
    layout.zero = std::stoi(options.text("zero"));
  } else if (world.size() > 1 || saved) {
    // Stage 1 sends no more than stage 0. Each later one sends more, so it is used only to leave
    // half of the memory for activations.
    const int64_t memory =
        world.min(available_memory(device) / (device.is_cpu() ? world.local_size() : 1));
    layout.zero = saved ? saved->zero : 1;
    while (layout.zero < 3 &&
           2 * state_bytes(layout, model, world.size()) > static_cast<double>(memory)) {
      ++layout.zero;
    }
  }
  return layout;
}

}  // namespace riata
