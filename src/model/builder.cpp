#include "model/builder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "store/lora_config.h"

namespace riata {

void ModelBuilder::describe(Model model) {
  model.family = family();
  model.classifier = classifier();
  model_ = std::move(model);
  if (lora_ && (lora_->is_stored || !lora_->targets.empty())) model_.lora_targets = lora_->targets;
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
  for (Part& part : parts) {
    if (!part.is_lora) part.place = place_;
    part.is_saved = !part.is_lora && is_saved(part.name);
    if (part.is_saved == parts.front().is_saved) continue;
    throw InputError("{} and {} are one matmul here; save both modules, or neither",
                     parts.front().name, part.name);
  }
  weight.trained = !lora_ || parts.front().is_lora || parts.front().is_saved;
  weight.decays = decays;
  weight.parts = std::move(parts);
  return in_unit_.emplace_back(&weight);
}

Weight* ModelBuilder::constant(Part part) {
  Weight* weight = vector(std::move(part));
  weight->is_constant = true;
  return weight;
}

Weight* ModelBuilder::token_table(const std::string& name, int64_t width, Initializer initializer) {
  Weight* table =
      matrix({name + ".weight", {model_.vocab_size, width}, initializer, {}, /*by_token=*/true});
  if (!lora_ || table->trained || !lora_->tokens_by_table.contains(name)) return table;
  table->trained_tokens = lora_->tokens_by_table.at(name);
  table->trained_rows =
      matrix({.name = fmt::format("{}{}{}", kPeftPrefix, name, kTrainedRowsSuffix),
              .shape = {std::ssize(table->trained_tokens), width},
              .is_lora = true,
              .origin = &table->parts.front(),
              .tokens = table->trained_tokens});
  return table;
}

Weight* ModelBuilder::by_expert(std::vector<Part> parts, std::vector<int64_t> shape, bool decays) {
  if (std::ranges::any_of(parts, [&](const Part& part) { return is_saved(part.name); }))
    throw InputError("experts can't be modules to save; adapt them with --lora-target-parameters");
  Weight* weight = add(std::move(parts), decays);
  weight->shape = std::move(shape);
  weight->by_expert = true;
  return weight;
}

int64_t ModelBuilder::add_router(int64_t experts, int64_t active, double balancing) {
  model_.experts = experts;
  model_.active_experts = active;
  model_.balancing = balancing;
  return model_.routers++;
}

// PEFT wraps the module once for each stack, so with both, the first lies one level further in.
void ModelBuilder::adapt_experts(const std::string& module, Experts& experts) {
  if (!lora_) return;
  const Lora& lora = *lora_;
  std::string wrapper = std::string(kPeftPrefix) + module;
  const std::array stacks{&experts.up, &experts.down};
  for (const size_t i : {1, 0}) {
    bool is_target = false;
    for (const std::string& target : lora.parameters) {
      if (!is_named_by(fmt::format("{}.{}", module, expert_stacks().at(i).name), target)) continue;
      used_parameters_.insert(target);
      is_target = true;
    }
    if (!is_target) continue;
    if (lora.dropout > 0) throw InputError("as in PEFT, LoRA on experts takes no --lora-dropout");
    if (lora.is_dora) throw InputError("as in PEFT, LoRA on experts takes no --use-dora");
    const std::string whole = fmt::format("{}.{}", module, expert_stacks().at(i).name);
    const int64_t rank = lora.rank_of(*adapted_.insert(whole).first);
    const GroupedLinear& stack = stacks.at(i)->stack;
    const std::vector<int64_t>& shape = static_cast<const Weight*>(stack.weight)->shape;
    const bool a_lies_along_rows = stack.transposed || lora.has_earlier_layout;
    const int64_t along_a = shape[a_lies_along_rows ? 1 : 2];
    const int64_t along_b = shape[a_lies_along_rows ? 2 : 1];
    stacks.at(i)->adapter = {matrix({.name = wrapper + ".lora_A.weight",
                                     .shape = {shape[0] * rank, along_a},
                                     .initializer = {.bound = 1 / std::sqrt(along_a)},
                                     .is_lora = true}),
                             matrix({.name = wrapper + ".lora_B.weight",
                                     .shape = {along_b, shape[0] * rank},
                                     .is_lora = true}),
                             rank, lora.scale_of(whole), a_lies_along_rows == stack.transposed};
    wrapper += ".base_layer";
  }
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
  const auto differs = [&](const Target& target) {
    const Lora& lora = lora_.value();
    const std::string& first = targets.front().first.name;
    return lora.dropout > 0 || lora.is_dora ||
           lora.rank_of(target.first.name) != lora.rank_of(first) ||
           lora.scale_of(target.first.name) != lora.scale_of(first);
  };
  const size_t together = std::ranges::any_of(targets, differs) ? 1 : targets.size();
  for (size_t first = 0; first < targets.size(); first += together) {
    result.adapters.push_back(adapter(std::span(targets).subspan(first, together), inputs));
  }
  result.layer = {.weight = add(matrices, /*decays=*/true),
                  .bias = bias == Bias::kWith ? add(biases, /*decays=*/false) : nullptr,
                  .transposed = transposed};
  for (size_t i = 0; lora_ && lora_->is_dora && i < targets.size(); ++i) {
    const std::string& name = targets[i].first.name;
    const std::vector<Part>& frozen = static_cast<Weight*>(result.layer.weight)->parts;
    result.adapters[i].magnitude =
        matrix({.name = fmt::format("{}{}{}", kPeftPrefix, name, kMagnitudeSuffix),
                .shape = {targets[i].first.outputs},
                .is_lora = true,
                .origin = &*std::ranges::find(frozen, name + ".weight", &Part::name),
                .is_magnitude = true});
  }
  return result;
}

// As in PEFT, any end of a module's name will do, and the modules inside it go with it.
bool ModelBuilder::is_saved(const std::string& name) {
  if (!lora_) return false;
  bool found = false;
  for (const std::string& module : lora_->saved_modules) {
    if (("." + name).find("." + module + ".") == std::string::npos) continue;
    used_saved_modules_.insert(module);
    found = true;
  }
  return found;
}

bool ModelBuilder::is_lora_target(const std::string& module) {
  if (!lora_ || is_saved(module + ".weight")) return false;
  module_kinds_.insert(module.substr(module.rfind('.') + 1));
  bool found = false;
  for (const std::string& target : model_.lora_targets) {
    if (target != "all-linear" && !is_named_by(module, target)) continue;
    used_targets_.insert(target);
    adapted_.insert(module);
    found = true;
  }
  return found;
}

// As in PEFT, A starts as a new linear layer does, and B at zero.
Projection::Adapter ModelBuilder::adapter(std::span<const Target> targets, int64_t inputs) {
  const Lora& lora = lora_.value();
  const auto part = [](const Module& module, char letter, std::vector<int64_t> shape) {
    return Part{.name = fmt::format("{}{}.lora_{}.weight", kPeftPrefix, module.name, letter),
                .shape = std::move(shape),
                .is_lora = true};
  };
  const int64_t rank = lora.rank_of(targets.front().first.name);
  std::vector<Part> stacked;
  for (const auto& [module, first_column] : targets) {
    stacked.push_back(part(module, 'A', {rank, inputs}));
    stacked.back().initializer.bound = 1 / std::sqrt(inputs);
  }
  Projection::Adapter result{
      add(stacked, /*decays=*/true), {}, lora.scale_of(targets.front().first.name), lora.dropout};
  for (const auto& [module, first_column] : targets) {
    result.outputs.push_back({matrix(part(module, 'B', {module.outputs, rank})), first_column});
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
  Part& part = weight->parts.front();
  if (part.is_saved || is_saved(name + ".weight")) {
    throw InputError("{} is tied to {}, so neither can be a module to save", name, part.name);
  }
  part.tied_names.push_back(name + ".weight");
  for (Weight* each : {weight, static_cast<Weight*>(weight->trained_rows)}) {
    if (each != nullptr && std::ranges::count(in_unit_, each) == 0) in_unit_.push_back(each);
  }
  return weight;
}

Weight* ModelBuilder::head(const std::string& name, Weight* tokens, bool tied) {
  // PEFT trains a copy of a module to save, so that parts the two.
  const Part& input = tokens->parts.front();
  if (tied && !input.is_saved && !is_saved(name + ".weight")) return tie(name, tokens);
  Weight* own = token_table(name, tokens->shape[1], {0, input.initializer.deviation});
  if (tied) own->parts.front().origin = &input;
  return own;
}

void ModelBuilder::end_classifier(const Module& module, Bias bias, Transform transform) {
  place_ = Part::Place::kClasses;
  const int64_t classes = std::ssize(classifier().value().classes.names);
  const Linear head{
      matrix({module.name + ".weight", {classes, model_.width()}, {0, module.deviation}}),
      bias == Bias::kWith ? vector({module.name + ".bias", {classes}}) : nullptr};
  end_unit("loss", classification(std::move(transform), head));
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
  if (!lora_) return std::move(model_);
  for (const std::string& module : lora_->saved_modules) {
    if (used_saved_modules_.contains(module)) continue;
    throw InputError(
        "the module to save {} isn't in this model; give the end of a name, such as that of {}",
        module,
        model_.weights.front()->parts.front().name.substr(
            0, model_.weights.front()->parts.front().name.rfind('.')));
  }
  for (const LoraPatterns* patterns : {&lora_->rank_pattern, &lora_->alpha_pattern}) {
    for (const auto& pattern : *patterns) {
      if (lora_->is_stored || std::ranges::any_of(adapted_, [&](const std::string& module) {
            return pattern_value({pattern}, module).has_value();
          }))
        continue;
      throw InputError("the pattern {} matches no module that LoRA adapts; check --lora-targets",
                       pattern.first);
    }
  }
  for (const std::string& target : lora_->parameters) {
    if (used_parameters_.contains(target)) continue;
    throw InputError("the LoRA parameter {} names no stack of experts in this model; {}", target,
                     model_.routers > 0 ? "use gate_up_proj, down_proj or both" : "it has none");
  }
  for (const std::string& target : model_.lora_targets) {
    if (used_targets_.contains(target)) continue;
    throw InputError(
        "the LoRA target {} names no linear layer inside this model; use all-linear, "
        "or some of {}{}",
        target, fmt::join(module_kinds_, ", "),
        model_.routers > 0
            ? ". For the experts, give --lora-target-parameters gate_up_proj down_proj"
            : "");
  }
  return std::move(model_);
}

}  // namespace riata
