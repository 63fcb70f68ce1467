#include "model/layers.h"

#include <cmath>

#include "ops/columns.h"
#include "ops/dora.h"
#include "ops/fp8.h"
#include "ops/kernels/convolution.h"
#include "ops/key_value_cache.h"
#include "ops/tiles.h"

namespace riata {
namespace {

Value at_label_rows(Context& context, const Batch& batch, Activations& flow,
                    const Transform& transform) {
  Value hidden = std::exchange(flow.hidden, {});
  Sequences rows{.token_keys = flow.rows->token_keys};
  if (batch.label_rows.numel() < flow.rows->rows()) {
    hidden = select_rows(context, hidden, batch.label_rows);
    rows.token_keys = rows.token_keys.index_select(0, batch.label_rows);
  }
  return transform(context, hidden, rows);
}

Value through(const Context& context, const Norm& norm, const Value& value) {
  return norm.weight != nullptr ? normalize(context, value, norm) : value;
}

// The activation of `gate`, times `input`.
Value gated(const Context& context, const Value& input, const Value& gate, Activation activation) {
  return activate(context, join_columns(context, {gate, input}), activation, /*gated=*/true);
}

// The place's gradient is the embedding's making, so a block that is recomputed finds it again.
void lend(const Context& context, const Value& value, Value& place) {
  place.data = value.data;
  context.on_backward(place, [to = value.grad](const at::Tensor& grad) { to.add(grad); });
}

// Queries, keys and values side by side, as attention takes them; and any gates.
std::pair<Value, Value> prepare_heads(const Context& context, const SelfAttention& layer,
                                      Activations& flow, Value projected) {
  if (layer.norms.empty()) return {projected, {}};
  const int64_t size = layer.shape.head_size;
  std::vector<int64_t> widths(layer.borrows ? 1 : (layer.keys_are_values ? 2 : 3),
                              layer.shape.key_heads * size);
  widths[0] = (layer.is_gated ? 2 : 1) * layer.shape.heads * size;
  std::vector<Value> parts = split_columns(context, std::exchange(projected, {}), widths);
  Value gates;
  if (layer.is_gated) {
    const auto halves = split_columns(context, parts[0], {size, size}, layer.shape.heads);
    parts[0] = halves[0];
    gates = halves[1];
  }
  if (parts.size() == 2) parts.push_back(parts[1]);
  for (size_t i = 0; const Norm& norm : layer.norms) {
    const int64_t run = norm.weight != nullptr ? norm.weight->value.numel() : size;
    parts[i] = normalize_runs(context, parts[i], norm, run);
    ++i;
  }
  if (layer.lends)
    lend(context, join_columns(context, {parts[1], parts[2]}), flow.lent[*layer.lends]);
  if (layer.borrows) parts.push_back(flow.lent[*layer.borrows]);
  return {join_columns(context, parts), gates};
}

}  // namespace

LayerSizes sizes_of(const Linear& layer) {
  const std::vector<int64_t>& shape = static_cast<const Weight*>(layer.weight)->shape;
  return layer.transposed ? LayerSizes{shape[0], shape[1]} : LayerSizes{shape[1], shape[0]};
}

Value Projection::operator()(Context& context, const Value& input, const Sequences& rows) const {
  const bool fp8 = context.fp8 && suits_fp8(layer.inputs(), layer.outputs());
  Value out = (fp8 ? fp8_linear : linear)(context, input, layer);
  for (const Adapter& adapter : adapters) {
    // Each module counts as a site, joined or not, so that later masks don't depend on that.
    Dropout dropout;
    for (size_t i = 0; i < adapter.outputs.size(); ++i) {
      dropout = context.dropout(adapter.dropout, rows);
    }
    const Value dropped = drop(context, input, dropout);
    const Value narrow = linear(context, dropped, {adapter.a});
    out = adapter.magnitude == nullptr
              ? add_lora(context, out, narrow, adapter.outputs, adapter.scale)
              : add_dora(
                    context, out, dropped, dropout.rate > 0, narrow,
                    {layer, adapter.a, adapter.outputs.front(), adapter.magnitude, adapter.scale});
  }
  return out;
}

Value SelfAttention::operator()(Context& context, const Batch& /*batch*/, Activations& flow,
                                const Value& input) const {
  const Sequences& rows = *flow.rows;
  const auto [projected, gates] =
      prepare_heads(context, *this, flow, queries_keys_values(context, input, rows));
  const Positions positions{rotation ? flow.rotations[*rotation] : Rotation(), flow.position_bias};
  const Dropout of_scores = context.dropout(dropout, rows);
  const Value attended =
      context.shared().split.parts > 1
          ? split_attention(context, projected, shape, of_scores, positions)
          : self_attention(context, projected, shape, rows, of_scores, positions);
  return out(context, is_gated ? gate_rows(context, attended, gates) : attended, rows);
}

Value DeltaNet::operator()(Context& context, const Batch& /*batch*/, const Activations& flow,
                           const Value& input) const {
  const Sequences& rows = *flow.rows;
  Value projected = queries_keys_values(context, input, rows);
  // An error in a decay grows along the example.
  const bool fp8 = std::exchange(context.fp8, false);
  Value logits = rates_decays(context, input, rows);
  context.fp8 = fp8;
  Value gate;
  if (gates) {
    gate = (*gates)(context, input, rows);
  } else {
    const int64_t group = heads.value_heads / heads.key_heads;
    const int64_t values = group * heads.value_size;
    const auto parts = split_columns(
        context, projected, {heads.key_size, heads.key_size, values, values}, heads.key_heads);
    projected = join_columns(context, {parts[0], parts[1], parts[2]});
    gate = parts[3];
    logits = join_columns(context, split_columns(context, logits, {group, group}, heads.key_heads));
  }
  const Value normed = normalize_runs(context, delta_net(context, projected, logits, heads, rows),
                                      norm, heads.value_size);
  return out(context, gated(context, normed, gate, Activation::kSilu), rows);
}

Value LayerInput::operator()(Context& context, const Batch& /*batch*/, const Activations& flow,
                             const Value& input) const {
  const int64_t width = gate.layer.outputs();
  const Value own = take_columns(context, flow.layer_inputs, block * width, width);
  return out(context, gated(context, own, gate(context, input, *flow.rows), activation),
             *flow.rows);
}

Value CrossAttention::operator()(Context& context, const Batch& batch, const Activations& flow,
                                 const Value& input) const {
  const Sequences& rows = *flow.rows;
  Value uncached;
  Value& source =
      context.cache() != nullptr ? context.cache()->of_encoder(context.unit()) : uncached;
  if (!source.data.defined()) source = keys_values(context, flow.encoded, batch.source.rows);
  const Value asked = queries(context, input, rows);
  const Dropout of_scores = context.dropout(dropout, rows);
  return out(context,
             cross_attention(context, asked, rows, source, batch.source.rows, shape, of_scores),
             rows);
}

Value FeedForward::operator()(Context& context, const Batch& /*batch*/, const Activations& flow,
                              const Value& input) const {
  return in_tiles(context, input, *flow.rows,
                  [this](Context& own, const Value& tile, const Sequences& rows) {
                    const Value inner = activate(own, up(own, tile, rows), activation, gated);
                    return down(own, drop(own, inner, own.dropout(dropout, rows)), rows);
                  });
}

Value ExpertProjection::operator()(Context& context, const Value& input, const Groups& groups,
                                   int64_t first) const {
  Value out = grouped_linear(context, input, stack, groups);
  if (bias != nullptr) out = add_group_bias(context, out, *bias, groups);
  if (!adapter) return out;
  const int64_t own = groups.sizes().numel();
  const int64_t rank = adapter->rank;
  const bool in_order = adapter->starts_with_a;
  const GroupedLinear a{adapter->a, !in_order, [=](const at::Tensor& all) {
                          return all.unflatten(0, {-1, rank}).narrow(0, first, own);
                        }};
  const GroupedLinear b{
      adapter->b, !in_order, [=](const at::Tensor& all) {
        return all.unflatten(1, {rank, -1}).permute({2, 0, 1}).narrow(0, first, own);
      }};
  const Value narrow =
      scale(context, grouped_linear(context, input, in_order ? a : b, groups), adapter->scale);
  return add(context, out, grouped_linear(context, narrow, in_order ? b : a, groups));
}

Value Experts::operator()(Context& context, const Batch& batch, const Activations& flow,
                          const Value& input) const {
  const auto apply = [&](const Value& rows, const Groups& groups, int64_t first) {
    Value wide = up(context, rows, groups, first);
    if (activation == Activation::kClampedSilu) wide = deinterleave(context, wide);
    return down(context, activate(context, wide, activation, /*gated=*/true), groups, first);
  };
  const Value routed = scale(context, through(context, router_norm, input), router_scale);
  Value mixed = through(context, output_norm,
                        mix_experts(context, through(context, norm, input), routed, router,
                                    up.stack.weight->value.size(0), apply));
  if (!shared) return mixed;
  Value extra = shared->layer(context, batch, flow, through(context, shared->norm, input));
  extra = through(context, shared->output_norm, extra);
  if (shared->gate) extra = gate_rows(context, extra, (*shared->gate)(context, input, *flow.rows));
  return add(context, mixed, extra);
}

void Block::operator()(Context& context, const Batch& batch, Activations& flow) const {
  const bool before = norms == Norms::kBefore;
  Value x = before ? through(context, sublayers.front().norm, flow.hidden) : flow.hidden;
  for (size_t i = 0; i < sublayers.size(); ++i) {
    x = std::visit([&](const auto& branch) { return branch(context, batch, flow, x); },
                   sublayers[i].branch);
    x = scale(context, through(context, sublayers[i].output_norm, x), branch_scale);
    const Dropout of_branch = context.dropout(sublayers[i].drops ? dropout : 0, *flow.rows);
    if (!before) {
      x = add_normalize(context, flow.hidden, x, of_branch, sublayers[i].norm);
      flow.hidden = x;
    } else if (i + 1 < sublayers.size() && sublayers[i + 1].norm.weight != nullptr) {
      x = add_normalize(context, flow.hidden, x, of_branch, sublayers[i + 1].norm);
    } else {
      x = flow.hidden = add(context, flow.hidden, x, of_branch);
    }
  }
  if (output_scale != nullptr) flow.hidden = scale(context, flow.hidden, *output_scale);
}

std::vector<const Projection*> Block::projections() const {
  std::vector<const Projection*> all;
  for (const Sublayer& sublayer : sublayers) {
    if (const auto* self = std::get_if<SelfAttention>(&sublayer.branch)) {
      all.insert(all.end(), {&self->queries_keys_values, &self->out});
    } else if (const auto* cross = std::get_if<CrossAttention>(&sublayer.branch)) {
      all.insert(all.end(), {&cross->queries, &cross->keys_values, &cross->out});
    } else if (const auto* delta = std::get_if<DeltaNet>(&sublayer.branch)) {
      all.insert(all.end(), {&delta->queries_keys_values, &delta->rates_decays, &delta->out});
      if (delta->gates) all.push_back(&*delta->gates);
    } else if (const auto* input = std::get_if<LayerInput>(&sublayer.branch)) {
      all.insert(all.end(), {&input->gate, &input->out});
    } else if (const auto* layer = std::get_if<FeedForward>(&sublayer.branch)) {
      all.insert(all.end(), {&layer->up, &layer->down});
    } else if (const auto& shared = std::get<Experts>(sublayer.branch).shared) {
      all.insert(all.end(), {&shared->layer.up, &shared->layer.down});
    }
  }
  return all;
}

// In multiply-adds: a matmul for a weight, and two more going back, or one if it is frozen.
int64_t attention_length(const Model& model) {
  int64_t a_token = model.classifier ? 0
                                     : (model.units.back().weights.back()->trained ? 3 : 2) *
                                           model.width() * model.vocab_size;
  for (const Unit& unit : model.units) {
    for (const Weight* weight : unit.weights) {
      if (unit.block && weight->shape.size() >= 2)
        a_token += (weight->trained ? 3 : 2) * model.active_parameters(*weight);
    }
  }
  int64_t a_pair = 0;
  const auto add = [&](const auto& layer) {
    a_pair += (layer.shape.causal ? 3 : 6) * layer.shape.heads * layer.shape.head_size;
  };
  for_each_branch<SelfAttention>(model, add);
  for_each_branch<CrossAttention>(model, add);
  if (a_pair == 0) return INT64_MAX;
  return std::max<int64_t>((2 * a_token + a_pair) / (2 * a_pair), 1);
}

CacheSizes cache_sizes(const Model& model, int64_t length) {
  CacheSizes sizes;
  const auto width = [](const Attention& shape) { return 2 * shape.key_heads * shape.head_size; };
  for_each_branch<SelfAttention>(model, [&](const SelfAttention& self) {
    const int64_t kept = self.shape.window > 0 ? std::min(length, self.shape.window) : length;
    if (self.shape.causal) sizes.beam += width(self.shape) * (kept + KeyValueCache::kGrowth);
  });
  for_each_branch<CrossAttention>(model,
                                  [&](const auto& cross) { sizes.source += width(cross.shape); });
  // A state is in fp32, which may be two elements.
  for_each_branch<DeltaNet>(model, [&](const DeltaNet& layer) {
    const DeltaHeads& heads = layer.heads;
    sizes.beam += 2 * heads.key_size * heads.values() + kernels::kTaps * heads.width();
  });
  return sizes;
}

Unit::Forward prediction(Transform transform, Linear head, double soft_cap) {
  return [transform = std::move(transform), head = Head{head, soft_cap}](
             Context& context, const Batch& batch, Activations& flow) {
    const Value hidden = at_label_rows(context, batch, flow, transform);
    if (batch.labels.ids.defined()) {
      flow.loss = head_loss(context, hidden, head, batch.labels, flow.grad_scale);
    } else {
      flow.logits = head_logits(hidden, head);
    }
  };
}

Unit::Forward classification(Transform transform, Linear head) {
  return [transform = std::move(transform), head](Context& context, const Batch& batch,
                                                  Activations& flow) {
    const Value logits = linear(context, at_label_rows(context, batch, flow, transform), head);
    judge_logits(context, logits, batch.labels.judge, flow.grad_scale);
  };
}

Transform only_norm(Norm norm) {
  return [norm](Context& context, const Value& hidden, const Sequences& /*rows*/) {
    return normalize(context, hidden, norm);
  };
}

Attention even_heads(const ModelConfig& config, const std::string& heads_key, int64_t default_heads,
                     int64_t width) {
  const int64_t heads = config.size(heads_key, default_heads);
  if (width % heads != 0) config.refuse(heads_key, "which doesn't divide the model's width");
  const int64_t size = width / heads;
  return {heads, heads, size, 1 / std::sqrt(size)};
}

}  // namespace riata
