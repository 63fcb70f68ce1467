#pragma once

#include "model/model.h"

namespace riata {

// What the families are written with: declare a unit's weights, then end it with its function.
class ModelBuilder {
 public:
  explicit ModelBuilder(Model model) : model_(std::move(model)) {}

  Weight* matrix(Part part) { return add({std::move(part)}, /*decays=*/true); }
  // Biases and norms don't decay.
  Weight* vector(Part part) { return add({std::move(part)}, /*decays=*/false); }
  Weight* token_table(const std::string& name, int64_t width, double deviation);
  Norm layer_norm(const std::string& name, int64_t width, double epsilon);
  // The output layer: with `tied`, `tokens` again under another name.
  Weight* head(const std::string& name, Weight* tokens, bool tied);

  void end_unit(Unit::Forward forward);
  // For a unit that only looks rows up, whose backward pass so needs no weights.
  void end_embedding(Unit::Forward forward);
  // The last unit of a decoder: the labelled rows alone go through `norm` and `head`.
  void end_with_loss(const Norm& norm, const Linear& head);

  Model finish() { return std::move(model_); }

 private:
  Weight* add(std::vector<Part> parts, bool decays);

  Model model_;
  std::vector<Weight*> in_unit_;
};

Model build_gpt2(const ModelConfig& config);

}  // namespace riata
