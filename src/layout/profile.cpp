#include "layout/profile.h"

#include <c10/core/InferenceMode.h>
#include <c10/util/accumulate.h>

#include <cmath>

#include "engine/pass.h"
#include "model/layers.h"

namespace riata {
namespace {

// Blocks are of a kind if they have like weights and attention, and agree in whether any gradient
// has to pass through them. A stack's first and last differ from the rest in what they make and
// free, as do those that share keys and values.
std::vector<size_t> find_stand_ins(const std::vector<Unit>& units) {
  std::map<std::vector<int64_t>, size_t> first_of_kind;
  std::vector<size_t> stand_ins;
  bool follows_trained = false;
  int64_t stack = 0;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const bool is_inner = units[unit].block && units[unit - 1].block && units[unit + 1].block;
    if (!is_inner) ++stack;
    std::vector<int64_t> kind{stack, is_inner, follows_trained};
    if (const auto* attention =
            is_inner ? std::get_if<SelfAttention>(&units[unit].block->sublayers.front().branch)
                     : nullptr) {
      kind.insert(kind.end(), {attention->shape.window, attention->rotation.has_value()});
      if (attention->lends || attention->borrows) kind.push_back(static_cast<int64_t>(unit));
    }
    for (const Weight* weight : units[unit].weights) {
      kind.insert(kind.end(), weight->shape.begin(), weight->shape.end());
      kind.push_back(weight->trained);
      follows_trained = follows_trained || weight->trained;
    }
    stand_ins.push_back(first_of_kind.emplace(kind, unit).first->second);
  }
  return stand_ins;
}

at::Tensor no_data(at::IntArrayRef shape, at::ScalarType type) {
  return at::empty(shape, at::dtype(type).device(at::kMeta));
}

// As many of the longest examples as the sum of squared lengths allows, and the rest alike.
Tokens tokens_like(const BatchShape::Rows& shape, int64_t examples) {
  const int64_t count = std::max<int64_t>(std::llround(shape.count), examples);
  const int64_t longest = std::clamp<int64_t>(std::llround(shape.longest), 1, count - examples + 1);
  const auto pairs_with = [&](int64_t full) {
    const auto rest = static_cast<double>(count - full * longest);
    return static_cast<double>(full * longest * longest) +
           rest * rest / static_cast<double>(std::max<int64_t>(examples - full, 1));
  };
  int64_t full = 1;
  while (full < examples && (full + 1) * (longest - 1) + examples <= count &&
         pairs_with(full + 1) <= shape.pairs)
    ++full;
  Sequences rows;
  for (int64_t i = 0; i < examples; ++i) {
    const int64_t length =
        i < full && i + 1 < examples ? longest : divide_up(count - rows.rows(), examples - i);
    rows.offsets.push_back(rows.rows() + length);
    rows.longest = std::max(rows.longest, length);
  }
  for (at::Tensor* list : {&rows.example, &rows.position, &rows.token_keys})
    *list = no_data({count}, at::kLong);
  return {rows, no_data({count}, at::kLong), rows.position};
}

// The last of the parts, which has the most heads, and as many of the labels as it has room for.
Batch batch_like(const BatchShape& shape, int parts) {
  const int64_t examples = std::max<int64_t>(std::llround(shape.tokens.examples), 1);
  BatchShape::Rows rows = shape.tokens;
  rows.count = std::max<double>(rows.count, parts);
  Batch batch{tokens_like(rows, examples),
              shape.source.count > 0 ? tokens_like(shape.source, examples) : Tokens()};
  int64_t labels = std::llround(std::ceil(shape.labels));
  if (parts > 1) {
    batch.split = {batch.tokens.rows, parts, parts - 1};
    const int64_t own = batch.split.rows_of(parts - 1);
    const Sequences part = batch.tokens.rows.slice(0, own);
    batch.tokens = {part, no_data({own}, at::kLong), part.position};
    labels = std::min(labels, own);
  }
  batch.label_rows = no_data({labels}, at::kLong);
  batch.labels = {no_data({labels}, at::kLong), no_data({labels}, at::kFloat)};
  return batch;
}

// Points weights at tensors without data while it lives.
class DryWeights {
 public:
  DryWeights() = default;
  DryWeights(const DryWeights&) = delete;
  DryWeights& operator=(const DryWeights&) = delete;
  ~DryWeights() {
    for (auto& [weight, before] : saved_) {
      std::tie(static_cast<Parameter&>(*weight), weight->blocks) = std::move(before);
    }
  }

  void add(Weight& weight, const Placement& placement) {
    if (!saved_.try_emplace(&weight, weight, weight.blocks).second) return;
    if (weight.is_nf4()) {
      weight.blocks =
          no_data({weight.held(c10::multiply_integers(placement.shape_of(weight)))}, at::kFloat);
      return;
    }
    weight.value = no_data(placement.shape_of(weight), placement.layout.precision);
    weight.grad = no_data(placement.shape_of(weight), at::kFloat);
  }

 private:
  std::map<Weight*, std::pair<Parameter, at::Tensor>> saved_;
};

}  // namespace

Profile::Profile(const Placement& placement, int generation, Purpose purpose,
                 const BatchShape& shape)
    : stand_ins_(find_stand_ins(placement.model.units)) {
  const c10::InferenceMode without_autograd;
  const Model& model = placement.model;
  dry_run().generation = generation;
  TensorBytes& bytes = dry_run().bytes;
  DryWeights weights;
  for (const size_t unit : stand_ins_) {
    for (Weight* weight : model.units[unit].weights) weights.add(*weight, placement);
  }
  const auto record = [&](const Instruction& next, const std::function<Flops()>& run) {
    const int64_t before = bytes.peak = bytes.live;
    const Flops spent = run();
    footprints_[{next.subject, next.op, next.keep, next.defers}] = {
        static_cast<double>(bytes.live - before), static_cast<double>(bytes.peak - before),
        spent.done, spent.exchanged};
  };
  // All on one stage: with everything kept, with every block recomputed, and with work put off.
  Placement alone{model, placement.buffers, placement.layout};
  alone.layout.stages = alone.layout.chunks_per_stage = 1;
  alone.layout.cuts = {};
  alone.layout.device = at::kMeta;
  const int ways = purpose != Purpose::kStep ? 1 : (placement.layout.stages > 1 ? 3 : 2);
  for (int way = 0; way < ways; ++way) {
    alone.layout.recompute = way == 1 ? model.blocks() : 0;
    std::optional<Pass> pass;
    // Only a second micro-batch is routed ahead.
    for (Instruction next :
         build_program(alone, purpose, model.balancing > 0 && way == 0 ? 2 : 1)) {
      if (next.micro_batch > 0 && next.keep != Keep::kRouting) continue;
      if (next.op > Op::kFetchInput || stand_ins_[next.subject] != next.subject) continue;
      next.defers = way == 2 && next.op == Op::kBackward && next.subject + 1 < model.units.size();
      record(next, [&] {
        if (next.op == Op::kLoad)
          pass.emplace(alone, batch_like(shape, alone.layout.context_parallel), nullptr);
        if (next.op == Op::kUnload) pass.reset();
        return next.computes() ? pass.value().run(next) : Flops();
      });
      if (!std::exchange(next.defers, false)) continue;
      next.op = Op::kWeightGrads;
      record(next, [&] { return pass.value().run(next); });
    }
  }
  hidden_bytes_ = std::ceil(shape.tokens.count / placement.layout.context_parallel) *
                  static_cast<double>(model.width() * c10::elementSize(placement.layout.precision));
}

std::vector<int64_t> Profile::kind_of(const Layout& layout) {
  return {static_cast<int64_t>(layout.precision),
          layout.fp8,
          layout.expert_parallel,
          layout.context_parallel,
          layout.stages > 1,
          layout.mlp_tile_tokens,
          layout.keeps_attention,
          layout.offloads_inputs};
}

Footprint Profile::footprint(const Instruction& instruction) const {
  if (instruction.op == Op::kReceive) return {hidden_bytes_, hidden_bytes_};
  if (instruction.is_message()) return {instruction.op == Op::kSend ? -hidden_bytes_ : 0};
  return footprints_.at({instruction.computes() ? stand_ins_[instruction.subject] : 0,
                         instruction.op, instruction.keep, instruction.defers});
}

}  // namespace riata
