#include "model/footprint.h"

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "model/layers.h"
#include "ops/attention_kernels.h"
#include "ops/fp8.h"

namespace riata {
namespace {

constexpr double kFp32 = 4;
// Padding at most doubles a run of examples.
constexpr double kMostPadding = 2;

// Adds up the operations of one unit.
class Tally {
 public:
  Tally(const Model& model, size_t unit, const BatchShape& shape, const Numerics& numerics)
      : model_(model),
        batch_(shape),
        numerics_(numerics),
        rows_(unit < model.first_decoder_unit ? shape.source : shape.tokens),
        stream_(bytes(rows_.count, static_cast<double>(model.width()))) {}

  [[nodiscard]] Footprint total() const { return total_; }

  void lookup() {
    const double bias = bias_bytes();
    total_.kept = bias;
    total_.scratch = std::max(3 * stream_, 2 * widened(stream_)) + 3 * bias;
  }

  // A last or first norm. An encoder's output and its gradient last through the decoder.
  void norm() {
    total_.kept = (model_.family.architecture == Architecture::kEncoderDecoder ? 2 : 1) * stream_;
    total_.scratch = 3 * stream_;
  }

  void block(const Block& block) {
    total_.input = stream_;
    for (const Sublayer& sublayer : block.sublayers) {
      total_.kept += stream_ + 2 * kFp32 * rows_.count;  // the norm's input and statistics
      std::visit([&](const auto& branch) { add(branch); }, sublayer.branch);
    }
    total_.scratch += 2 * stream_;  // the gradients of the stream and of a branch
  }

  void loss(const Unit& unit) {
    const auto width = static_cast<double>(model_.width());
    const auto vocabulary = static_cast<double>(padded_vocabulary(model_.vocab_size));
    const double chunk =
        std::min(batch_.labels,
                 static_cast<double>(logit_chunk_bytes(numerics_.gpu)) / bytes(1, vocabulary));
    const double copies = model_.family.architecture == Architecture::kEncoder ? 5 : 3;
    total_.kept = stream_;
    total_.scratch = bytes(chunk, vocabulary) + conversions(chunk, width, vocabulary) +
                     std::max(stream_, copies * bytes(batch_.labels, width));
    total_.forward_flops = 2 * batch_.labels * width * static_cast<double>(model_.vocab_size);
    total_.backward_flops = (unit.weights.back()->trained ? 2 : 1) * total_.forward_flops;
  }

 private:
  [[nodiscard]] double bytes(double rows, double columns) const {
    return rows * columns * numerics_.element;
  }
  [[nodiscard]] double widened(double size) const { return size / numerics_.element * kFp32; }
  [[nodiscard]] bool converts() const { return !numerics_.gpu && numerics_.element != kFp32; }
  // A CPU multiplies fp32 copies of 16-bit matrices.
  [[nodiscard]] double conversions(double rows, double inputs, double outputs) const {
    return converts() ? kFp32 * (inputs * outputs + rows * (inputs + outputs)) : 0;
  }
  [[nodiscard]] double bias_bytes() const {
    return bytes(static_cast<double>(model_.position_bias_heads), rows_.longest * rows_.longest);
  }

  void needs_scratch(double size) { total_.scratch = std::max(total_.scratch, size); }

  // `input_is_kept` says that something else keeps it anyway. Returns the output's size.
  double add(const Projection& projection, double rows, bool input_is_kept = false) {
    const LayerSizes sizes = sizes_of(projection.layer);
    const auto inputs = static_cast<double>(sizes.inputs);
    const auto outputs = static_cast<double>(sizes.outputs);
    const bool trained = projection.layer.weight->trained;
    const bool fp8 = numerics_.fp8 && suits_fp8(sizes.inputs, sizes.outputs);
    bool reads_input_again = trained && !fp8;
    double scratch = bytes(rows, outputs + inputs) + conversions(rows, inputs, outputs);
    for (const Projection::Adapter& adapter : projection.adapters) {
      const auto ranks = static_cast<double>(sizes_of({adapter.a}).outputs);
      total_.kept += bytes(rows, ranks + (adapter.dropout > 0 ? inputs : 0));
      reads_input_again = reads_input_again || adapter.dropout == 0;
      count_product(rows * ranks * inputs, /*trained=*/true);
      for (const LoraOutput& output : adapter.outputs) {
        const LayerSizes b = sizes_of({output.b});
        count_product(rows * static_cast<double>(b.inputs * b.outputs), /*trained=*/true);
      }
    }
    // The gradient of a dropped input is made before it is added.
    if (!projection.adapters.empty() && !reads_input_again) scratch += bytes(rows, inputs);
    if (reads_input_again && !input_is_kept) total_.kept += bytes(rows, inputs);
    if (fp8) {
      // A byte each: the input's transpose, then the weight and the gradient in both layouts. A
      // CPU widens the factors again.
      const double factors = inputs * outputs + rows * std::max(inputs, 2 * outputs);
      total_.kept += trained ? rows * inputs : 0;
      scratch += numerics_.gpu ? factors + kFp8WorkspaceBytes : 3 * factors;
    }
    count_product(rows * inputs * outputs, trained);
    needs_scratch(scratch);
    return bytes(rows, outputs);
  }

  void count_product(double multiplications, bool trained) {
    total_.forward_flops += 2 * multiplications;
    total_.backward_flops += (trained ? 4 : 2) * multiplications;
  }

  void add(const FeedForward& layer) {
    const double up = add(layer.up, rows_.count);
    total_.kept += up;
    add(layer.down, rows_.count);
    // A trained layer lets go of its input before the activation's gradient is made.
    needs_scratch(up + (layer.down.layer.weight->trained ? 0 : up / (layer.gated ? 2 : 1)));
  }

  void add(const SelfAttention& layer) {
    const double projected = add(layer.queries_keys_values, rows_.count);
    const bool keeps_output = attend(layer.shape, projected, rows_, bias_bytes());
    add(layer.out, rows_.count, keeps_output);
  }

  void add(const CrossAttention& layer) {
    const double projected = add(layer.queries, rows_.count) +
                             add(layer.keys_values, batch_.source.count, /*input_is_kept=*/true);
    const bool keeps_output = attend(layer.shape, projected, batch_.source, 0);
    add(layer.out, rows_.count, keeps_output);
    needs_scratch(3 * bytes(batch_.source.count, static_cast<double>(model_.width())));
  }

  // Beside the gradients. FlashAttention sums the queries' in fp32, with 128 spare rows for each
  // example and heads rounded up, and writes those of keys and values for every head. cuDNN has
  // room for all three in fp32, for a whole bucket of rows.
  [[nodiscard]] double backward_workspace(const Attention& shape, double repeated) const {
    const auto floats = [&](double rows, int64_t a_head) {
      return kFp32 * rows * static_cast<double>(shape.heads * (a_head + 1));
    };
    const bool shares_keys = shape.key_heads < shape.heads;
    const double flash = floats(rows_.count + 128 * rows_.examples, round_up(shape.head_size, 32)) +
                         (shares_keys ? repeated : 0);
    if (!numerics_.hopper || !suits_cudnn(shape.head_size)) return flash;
    const auto bucket = static_cast<double>(cudnn_rows(std::llround(rows_.count)));
    return std::max(flash, floats(bucket, (shares_keys ? 3 : 1) * shape.head_size));
  }

  // Returns whether the kernel keeps its output, which the next matmul then shares.
  bool attend(const Attention& shape, double projected, const BatchShape::Rows& keys, double bias) {
    const auto heads = static_cast<double>(shape.heads);
    const double width = heads * static_cast<double>(shape.head_size);
    const double queries = bytes(rows_.count, width);
    const double repeated = 2 * bytes(keys.count, width);  // keys and values, one for each head
    const double pairs = std::sqrt(rows_.pairs * keys.pairs) / (shape.causal ? 2 : 1);
    total_.forward_flops += 4 * pairs * width;
    total_.backward_flops += 10 * pairs * width;
    total_.repeated_flops += 2 * pairs * width;

    if (!numerics_.gpu) {
      total_.kept += projected;
      const double scores = 2 * kFp32 * kQueriesInBlock * keys.longest;
      needs_scratch(queries + projected + (converts() ? 2 * widened(projected) : 0) + scores +
                    3 * widened(bias));
      return false;
    }
    total_.kept += kFp32 * heads * rows_.count;  // each row's log of its sum
    if (numerics_.ampere && numerics_.element != kFp32 && bias == 0 &&
        suits_flash(shape.head_size)) {
      total_.kept += projected + queries;
      needs_scratch(queries + std::max(backward_workspace(shape, repeated), projected) + projected);
      return true;
    }
    const auto padding = [](const BatchShape::Rows& rows) {
      const auto padded = static_cast<double>(round_up(static_cast<int64_t>(rows.longest), 16));
      return std::min(kMostPadding, padded * rows.count / std::max(rows.pairs, 1.0));
    };
    const double padded = 2 * queries * padding(rows_) + repeated * padding(keys);
    const double biases = bias * rows_.count * padding(rows_) / std::max(rows_.longest, 1.0);
    total_.kept += padded + biases;
    needs_scratch(padded + biases + 2 * projected + 3 * bias);
    return false;
  }

  const Model& model_;
  const BatchShape& batch_;
  const Numerics& numerics_;
  BatchShape::Rows rows_;
  double stream_;  // the bytes of one value of the residual stream
  Footprint total_;
};

}  // namespace

Footprint footprint(const Model& model, size_t unit, const BatchShape& shape,
                    const Numerics& numerics) {
  Tally tally(model, unit, shape, numerics);
  const Unit& described = model.units[unit];
  if (described.block != nullptr) {
    tally.block(*described.block);
  } else if (unit + 1 == model.units.size()) {
    tally.loss(described);
  } else if (described.backward_reads_weights) {
    tally.norm();
  } else {
    tally.lookup();
  }
  return tally.total();
}

double model_flops(const Model& model, const BatchShape& shape) {
  double flops = 0;
  for (size_t unit = 0; unit < model.units.size(); ++unit) {
    const Footprint own = footprint(model, unit, shape, {});
    flops += own.forward_flops + own.backward_flops - own.repeated_flops;
  }
  return flops;
}

int64_t attention_length(const Model& model) {
  const double a_token = model_flops(model, {{.count = 1}, {.count = 1}, /*labels=*/1});
  const double a_pair = model_flops(model, {{.pairs = 1}, {.pairs = 1}});
  return std::max<int64_t>(std::llround(a_token / a_pair), 1);
}

CacheWidths cache_widths(const Model& model) {
  CacheWidths widths;
  for (const Unit& unit : model.units) {
    if (unit.block == nullptr) continue;
    for (const Sublayer& sublayer : unit.block->sublayers) {
      if (const auto* self = std::get_if<SelfAttention>(&sublayer.branch)) {
        if (self->shape.causal) widths.token += 2 * self->shape.key_heads * self->shape.head_size;
      } else if (const auto* cross = std::get_if<CrossAttention>(&sublayer.branch)) {
        widths.source += 2 * cross->shape.key_heads * cross->shape.head_size;
      }
    }
  }
  return widths;
}

}  // namespace riata
