#include "model/builder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace riata {

void ModelBuilder::describe(Model model) {
  model.family = family();
  model_ = std::move(model);
  if (lora_ && !lora_->targets.empty()) model_.lora_targets = lora_->targets;
}

Weight* ModelBuilder::add(std::vector<Part> parts, bool decays) {
  Weight& weight = *model_.weights.emplace_back(std::make_unique<Weight>());
  weight.shape = parts.front().shape;
  weight.shape[0] = 0;
  for (const Part& part : parts) weight.shape[0] += part.shape[0];
  if (parts.front().by_token) {
    weight.padding = padded_vocabulary(weight.shape[0]) - weight.shape[0];
    weight.shape[0] += weight.padding;
  }
  weight.trained = !lora_ || parts.front().is_lora;
  weight.decays = decays;
  weight.parts = std::move(parts);
  return in_unit_.emplace_back(&weight);
}

Weight* ModelBuilder::token_table(const std::string& name, int64_t width, Initializer initializer) {
  return matrix({name + ".weight", {model_.vocab_size, width}, initializer, {}, /*by_token=*/true});
}

Projection ModelBuilder::projection(int64_t inputs, const std::vector<Module>& modules, Bias bias) {
  const bool transposed = model_.family.has_transposed_weights;  // and then there is one module
  Projection result;
  std::vector<Part> matrices;
  std::vector<Part> biases;
  std::vector<Target> targets;
  int64_t outputs = 0;
  for (const Module& module : modules) {
    matrices.push_back({module.name + ".weight", {module.outputs, inputs}, {0, module.deviation}});
    if (transposed) matrices.back().shape = {inputs, module.outputs};
    biases.push_back({module.name + ".bias", {module.outputs}});
    if (is_lora_target(module.name)) targets.emplace_back(module, outputs);
    outputs += module.outputs;
  }
  // As in PEFT, each module draws its own dropout, so they share a matmul only without any.
  const size_t together = lora_ && lora_->dropout > 0 ? 1 : targets.size();
  for (size_t first = 0; first < targets.size(); first += together) {
    result.adapters.push_back(adapter(std::span(targets).subspan(first, together), inputs));
  }
  result.layer = {.weight = add(matrices, /*decays=*/true),
                  .bias = bias == Bias::kWith ? add(biases, /*decays=*/false) : nullptr,
                  .transposed = transposed};
  return result;
}

bool ModelBuilder::is_lora_target(const std::string& module) {
  if (!lora_) return false;
  module_kinds_.insert(module.substr(module.rfind('.') + 1));
  bool found = false;
  for (const std::string& target : model_.lora_targets) {
    if (target != "all-linear" && module != target && !module.ends_with("." + target)) continue;
    used_targets_.insert(target);
    found = true;
  }
  return found;
}

// As in PEFT, A starts as a new linear layer does, and B at zero.
Projection::Adapter ModelBuilder::adapter(std::span<const Target> targets, int64_t inputs) {
  const Lora& lora = lora_.value();
  const auto part = [](const Module& module, char letter, std::vector<int64_t> shape) {
    return Part{.name = fmt::format("base_model.model.{}.lora_{}.weight", module.name, letter),
                .shape = std::move(shape),
                .is_lora = true};
  };
  std::vector<Part> stacked;
  for (const auto& [module, first_column] : targets) {
    stacked.push_back(part(module, 'A', {lora.rank, inputs}));
    stacked.back().initializer.bound = 1 / std::sqrt(inputs);
  }
  Projection::Adapter result{add(stacked, /*decays=*/true), {}, lora.scale, lora.dropout};
  for (const auto& [module, first_column] : targets) {
    result.outputs.push_back(
        {matrix(part(module, 'B', {module.outputs, lora.rank})), first_column});
  }
  return result;
}

Norm ModelBuilder::layer_norm(const std::string& name, int64_t width, double epsilon) {
  Norm norm = rms_norm(name, width, epsilon);
  norm.bias = vector({name + ".bias", {width}});
  return norm;
}

Norm ModelBuilder::rms_norm(const std::string& name, int64_t width, double epsilon, double start) {
  return {vector({name + ".weight", {width}, {.mean = start}}), nullptr, epsilon};
}

Weight* ModelBuilder::tie(const std::string& name, Weight* weight) {
  weight->parts.front().tied_names.push_back(name + ".weight");
  if (std::ranges::find(in_unit_, weight) == in_unit_.end()) in_unit_.push_back(weight);
  return weight;
}

Weight* ModelBuilder::head(const std::string& name, Weight* tokens, bool tied) {
  if (tied) return tie(name, tokens);
  return token_table(name, tokens->shape[1], {0, tokens->parts.front().initializer.deviation});
}

void ModelBuilder::end_unit(std::string name, Unit::Forward forward) {
  model_.units.push_back({std::exchange(in_unit_, {}), std::move(forward), std::move(name)});
}

void ModelBuilder::end_block(Block block) {
  const auto shared = std::make_shared<const Block>(std::move(block));
  end_unit(fmt::format("block {}", model_.blocks()), std::cref(*shared));
  model_.units.back().block = shared;
}

void ModelBuilder::end_lookup(Unit::Forward forward) {
  end_unit("embedding", std::move(forward));
  model_.units.back().backward_reads_weights = false;
}

Model ModelBuilder::finish() {
  for (const std::string& target : model_.lora_targets) {
    if (!lora_ || used_targets_.contains(target)) continue;
    throw InputError(
        "the LoRA target {} names no linear layer inside this model; use all-linear, "
        "or some of {}",
        target, fmt::join(module_kinds_, ", "));
  }
  return std::move(model_);
}

}  // namespace riata
