#include "model/mixture.h"

#include <fmt/format.h>

#include <cmath>

namespace riata {
namespace {

constexpr int64_t kMostExperts = 4096;

int64_t count_experts(const ModelConfig& config) {
  const char* key = config.has("num_local_experts") ? "num_local_experts" : "num_experts";
  const int64_t count = config.size(key, 0);
  if (count > kMostExperts) config.refuse(key, fmt::format("over the limit of {}", kMostExperts));
  return count;
}

}  // namespace

Experts build_experts(ModelBuilder& builder, const ModelConfig& config, const Mixture& mixture,
                      const std::string& name, Activation activation) {
  const int64_t count = count_experts(config);
  const char* active_key = mixture.is_beside_mlp ? "top_k_experts" : "num_experts_per_tok";
  const int64_t active = config.size(active_key, 2);
  if (active > count) config.refuse(active_key, "which is more than the experts");
  const int64_t width = config.size("hidden_size", 4096);
  const int64_t inner = config.size(mixture.inner_key, 0);
  if (inner == 0) config.refuse(mixture.inner_key, "but the model has experts");
  const Initializer random{0, config.real("initializer_range", 0.02)};
  const bool is_clamped = mixture.is_clamped;

  const std::string router =
      name + (is_clamped ? "router" : (mixture.is_beside_mlp ? "router.proj" : "gate"));
  const Linear layer{builder.matrix({router + ".weight", {count, width}, random}),
                     is_clamped ? builder.vector({router + ".bias", {count}, random}) : nullptr};

  const size_t spelling = builder.family().mlp_in_files.empty() ? 0 : 1;
  const auto stack = [&](const ExpertStack& names, int64_t outputs, int64_t inputs) {
    const std::string whole = fmt::format("{}experts.{}", name, names.name);
    std::vector<int64_t> shape{count, std::ssize(names.singles) * outputs, inputs};
    if (is_clamped) std::swap(shape[1], shape[2]);
    std::vector<Part> parts;
    for (int64_t i = 0; config.stores_each_expert() && !is_clamped && i < count; ++i) {
      for (const auto& single : names.singles)
        parts.push_back({fmt::format("{}experts.{}.{}.weight", name, i, single.at(spelling)),
                         {outputs, inputs}});
    }
    if (parts.empty()) parts.push_back({whole, shape, random});
    ExpertProjection made{
        {builder.by_expert(std::move(parts), shape, /*decays=*/true), is_clamped}};
    if (!is_clamped) return made;
    made.bias = builder.by_expert({{whole + "_bias", {count, shape[2]}}}, {count, shape[2]},
                                  /*decays=*/false);
    return made;
  };
  Experts experts{
      {layer, active, mixture.normalizes, builder.add_router(count, active, config.balancing())},
      stack(expert_stacks()[0], inner, width),
      stack(expert_stacks()[1], width, inner),
      is_clamped ? Activation::kClampedSilu : activation};
  if (mixture.is_beside_mlp) {
    // Trainer decays both, since their names aren't those of norms.
    experts.router.gains = builder.matrix({name + "router.per_expert_scale", {count}, {.mean = 1}});
    experts.router_norm = {builder.matrix({name + "router.scale", {width}, {.mean = 1}}), nullptr,
                           config.real("rms_norm_eps", 1e-6)};
    experts.router_scale = 1 / std::sqrt(width);
  }
  builder.adapt_experts(name + "experts", experts);
  return experts;
}

}  // namespace riata
