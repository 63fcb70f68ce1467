// The parts that the families share.
#pragma once

#include <span>
#include <variant>

#include "model/model.h"
#include "ops/delta_net.h"
#include "ops/experts.h"
#include "ops/rowwise.h"

namespace riata {

// Of a model's layer, whose weight needn't be in memory.
struct LayerSizes {
  int64_t inputs, outputs;
};
LayerSizes sizes_of(const Linear& layer);

// One or more linear layers of the same input, as one matmul, with the LoRA of each.
struct Projection {
  struct Adapter {
    Parameter* a;  // those of all its outputs, stacked
    std::vector<LoraOutput> outputs;
    double scale;
    double dropout;
    Parameter* magnitude = nullptr;  // for DoRA, which has one output
  };

  Linear layer;
  std::vector<Adapter> adapters;

  Value operator()(Context& context, const Value& input, const Sequences& rows) const;
};

struct SelfAttention {
  Projection queries_keys_values, out;
  Attention shape;
  double dropout = 0;
  std::optional<size_t> rotation;  // its place in `Activations`
  // Of the queries, the keys and the values, as far as it has them. The rest needs the first.
  std::vector<Norm> norms;
  bool is_gated = false;                 // each head's query is followed by a gate for its output
  bool keys_are_values = false;          // until their norms
  std::optional<size_t> lends, borrows;  // keys and values, by their place in `Activations`

  Value operator()(Context& context, const Batch& batch, Activations& flow,
                   const Value& input) const;
};

// What hybrid models have in place of most of their attention.
struct DeltaNet {
  Projection queries_keys_values;
  // The outputs' gates. Without them, these and the other projections are ordered by key head.
  std::optional<Projection> gates;
  Projection rates_decays, out;
  DeltaHeads heads;
  Norm norm;

  Value operator()(Context& context, const Batch& batch, const Activations& flow,
                   const Value& input) const;
};

// A block's own columns of the layer inputs, behind a gate.
struct LayerInput {
  Projection gate, out;
  Activation activation;
  int64_t block;

  Value operator()(Context& context, const Batch& batch, const Activations& flow,
                   const Value& input) const;
};

// From the decoder to the encoder's output.
struct CrossAttention {
  Projection queries, keys_values, out;
  Attention shape;
  double dropout = 0;

  Value operator()(Context& context, const Batch& batch, const Activations& flow,
                   const Value& input) const;
};

struct FeedForward {
  Projection up, down;
  Activation activation;
  bool gated = false;
  double dropout = 0;  // between the two

  Value operator()(Context& context, const Batch& batch, const Activations& flow,
                   const Value& input) const;
};

// A linear layer of each of this rank's experts.
struct ExpertProjection {
  // As PEFT stores it for all experts: A is [experts * rank, n], and B [m, rank * experts].
  struct Adapter {
    Parameter *a, *b;
    int64_t rank;
    double scale;
    bool starts_with_a;  // or else B meets the input
  };

  GroupedLinear stack;
  Parameter* bias = nullptr;
  std::optional<Adapter> adapter;

  Value operator()(Context& context, const Value& input, const Groups& groups, int64_t first) const;
};

struct Experts {
  // One that every token takes, as far as any gate lets it. Each norm may have no weight, and is
  // then left out.
  struct Shared {
    FeedForward layer;
    std::optional<Projection> gate;
    Norm norm, output_norm;
  };

  Router router;
  ExpertProjection up, down;
  Activation activation;
  std::optional<Shared> shared;
  Norm norm, output_norm, router_norm;
  double router_scale = 1;  // of its input

  Value operator()(Context& context, const Batch& batch, const Activations& flow,
                   const Value& input) const;
};

// What a block adds to the residual stream.
using Branch =
    std::variant<SelfAttention, CrossAttention, DeltaNet, LayerInput, FeedForward, Experts>;

struct Sublayer {
  Norm norm;  // with Norms::kBefore it may have no weight, and is then left out
  Branch branch;
  Norm output_norm;   // likewise; of what the branch gives
  bool drops = true;  // that, at the block's rate
};

enum class Norms : uint8_t {
  kBefore,  // hidden += dropout(branch(norm(hidden)))
  kAfter,   // hidden = norm(hidden + dropout(branch(hidden)))
};

struct Block {
  Norms norms;
  std::vector<Sublayer> sublayers;
  double dropout = 0;
  double branch_scale = 1;
  Parameter* output_scale = nullptr;  // a constant, on the whole residual stream

  void operator()(Context& context, const Batch& batch, Activations& flow) const;
  [[nodiscard]] std::vector<const Projection*> projections() const;
};

// Calls `visit` with each branch of that type, in every block.
template <typename Kind, typename Visit>
void for_each_branch(const Model& model, const Visit& visit) {
  for (const Unit& unit : model.units) {
    for (const Sublayer& sublayer :
         unit.block ? unit.block->sublayers : std::span<const Sublayer>()) {
      if (const auto* branch = std::get_if<Kind>(&sublayer.branch)) visit(*branch);
    }
  }
}

// The length of an example in which attention costs as much as all the rest.
int64_t attention_length(const Model& model);

// What the key-value cache holds, in elements: for a beam of that length, and for each token that
// an encoder has read.
struct CacheSizes {
  int64_t beam = 0;
  int64_t source = 0;
};
CacheSizes cache_sizes(const Model& model, int64_t length);

// The last unit. Only the label rows go through `transform` and `head`.
using Transform = std::function<Value(Context&, const Value&, const Sequences&)>;
Unit::Forward prediction(Transform transform, Linear head, double soft_cap = 0);
Unit::Forward classification(Transform transform, Linear head);
Transform only_norm(Norm norm);

// Heads of the size width / heads, with the usual scale.
Attention even_heads(const ModelConfig& config, const std::string& heads_key, int64_t default_heads,
                     int64_t width);

}  // namespace riata
