#pragma once

#include <set>
#include <span>

#include "model/layers.h"

namespace riata {

// A linear layer as transformers names it, without ".weight".
struct Module {
  std::string name;
  int64_t outputs = 0;
  double deviation = 0;
};

enum class Bias : uint8_t { kWithout, kWith };

// What the families are written with: describe the model, then for each unit declare its weights
// and end it with its function.
class ModelBuilder {
 public:
  ModelBuilder(const FamilyFacts& family, std::optional<Lora> lora,
               std::optional<Classifier> classifier)
      : lora_(std::move(lora)), model_{.family = family, .classifier = std::move(classifier)} {}

  [[nodiscard]] const FamilyFacts& family() const { return model_.family; }
  [[nodiscard]] const std::optional<Classifier>& classifier() const { return model_.classifier; }
  void describe(Model model);

  Weight* matrix(Part part) { return add({std::move(part)}, /*decays=*/true); }
  // Biases and norms don't decay.
  Weight* vector(Part part) { return add({std::move(part)}, /*decays=*/false); }
  Weight* constant(Part part);
  Weight* token_table(const std::string& name, int64_t width, Initializer initializer);
  Projection projection(int64_t inputs, const std::vector<Module>& modules, Bias bias);
  Norm layer_norm(const std::string& name, int64_t width, double epsilon);
  Norm rms_norm(const std::string& name, int64_t width, double epsilon, double start = 1);
  // The parts lie end to end in `shape`, whose first dimension is the experts.
  Weight* by_expert(std::vector<Part> parts, std::vector<int64_t> shape, bool decays);
  // Returns its place among the model's.
  int64_t add_router(int64_t experts, int64_t active, double balancing);
  // Gives LoRA to those stacks of the module that it targets.
  void adapt_experts(const std::string& module, Experts& experts);
  // Uses `weight` in this unit too, under another name.
  Weight* tie(const std::string& name, Weight* weight);
  // The output layer: `tokens` again if `tied`, or else a matrix like it.
  Weight* head(const std::string& name, Weight* tokens, bool tied);

  // The weights from here on are a classifier's head.
  void begin_head() { place_ = Part::Place::kHead; }
  // Ends the model with a layer that gives a logit for each class.
  void end_classifier(const Module& module, Bias bias, Transform transform);

  void end_unit(std::string name, Unit::Forward forward);
  void end_block(Block block);
  // For a unit that only looks rows up, whose backward pass so needs no weights.
  void end_lookup(Unit::Forward forward);
  void begin_decoder() { model_.first_decoder_unit = model_.units.size(); }

  // Throws InputError for a LoRA target, or a module to save, that the model doesn't have.
  Model finish();

 private:
  Weight* add(std::vector<Part> parts, bool decays);
  // Whether LoRA trains this tensor whole.
  bool is_saved(const std::string& name);
  bool is_lora_target(const std::string& module);
  // A targeted module, and its first column in the projection.
  using Target = std::pair<Module, int64_t>;
  Projection::Adapter adapter(std::span<const Target> targets, int64_t inputs);

  std::optional<Lora> lora_;
  Model model_;
  std::vector<Weight*> in_unit_;
  Part::Place place_ = Part::Place::kBody;
  std::set<std::string> adapted_;
  std::set<std::string> used_targets_;
  std::set<std::string> used_parameters_;
  std::set<std::string> used_saved_modules_;
  std::set<std::string> module_kinds_;
};

}  // namespace riata
