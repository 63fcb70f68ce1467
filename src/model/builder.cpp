#include "model/builder.h"

namespace riata {

Weight* ModelBuilder::add(std::vector<Part> parts, bool decays) {
  Weight& weight = *model_.weights.emplace_back(std::make_unique<Weight>());
  weight.shape = parts.front().shape;
  weight.shape[0] = 0;
  for (const Part& part : parts) weight.shape[0] += part.shape[0];
  weight.parts = std::move(parts);
  weight.decays = decays;
  return in_unit_.emplace_back(&weight);
}

Weight* ModelBuilder::token_table(const std::string& name, int64_t width, double deviation) {
  return matrix({name + ".weight", {model_.vocab_size, width}, {0, deviation}, {}, true});
}

Norm ModelBuilder::layer_norm(const std::string& name, int64_t width, double epsilon) {
  return {vector({name + ".weight", {width}, {.mean = 1}}), vector({name + ".bias", {width}}),
          epsilon};
}

Weight* ModelBuilder::head(const std::string& name, Weight* tokens, bool tied) {
  Part& table = tokens->parts.front();
  if (!tied) return token_table(name, table.shape[1], table.initializer.deviation);
  table.tied_names.push_back(name + ".weight");
  return in_unit_.emplace_back(tokens);
}

void ModelBuilder::end_unit(Unit::Forward forward) {
  model_.units.push_back({std::exchange(in_unit_, {}), std::move(forward)});
}

void ModelBuilder::end_embedding(Unit::Forward forward) {
  end_unit(std::move(forward));
  model_.units.back().backward_reads_weights = false;
}

void ModelBuilder::end_with_loss(const Norm& norm, const Linear& head) {
  end_unit([=](Context& context, const Batch& batch, Activations& flow) {
    Value hidden = std::exchange(flow.hidden, {});
    if (batch.labels.numel() < batch.sequences.rows()) {
      hidden = select_rows(context, hidden, batch.label_rows);
    }
    flow.loss =
        head_loss(context, normalize(context, hidden, norm), head, batch.labels, flow.grad_scale);
  });
}

Model build_model(const ModelConfig& config) {
  config.refuse_if_set("quantization_config");
  config.refuse_if_set("pruned_heads");
  const std::string family = config.text("model_type", "");
  if (family == "gpt2") return build_gpt2(config);
  config.refuse("model_type", "but Riata trains only gpt2");
}

}  // namespace riata
