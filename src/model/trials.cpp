#include "model/trials.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randn.h>
#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/numbers.h"
#include "model/layers.h"
#include "ops/fp8.h"
#include "ops/nf4.h"
#include "ops/optimizer.h"
#include "ops/positions.h"

namespace riata {
namespace {

constexpr int64_t kRows = 37;

// The tensors of one run. Its results are the outputs, and every input's and weight's gradient.
class Bench {
 public:
  Bench(at::Device device, at::ScalarType type) : device_(device), type_(type) {}

  // Repeats a short list, since drawing a large matrix on the host would take seconds.
  at::Tensor random(at::IntArrayRef shape, double deviation = 1) {
    constexpr int64_t kPeriod = 4099;  // a prime, so that no two rows are alike
    const int64_t count = c10::multiply_integers(shape);
    const at::Tensor list = at::randn({kPeriod}, generator_).mul(deviation).to(type_).to(device_);
    return list.repeat({divide_up(count, kPeriod)}).narrow(0, 0, count).view(shape);
  }

  Value input(int64_t rows, int64_t width) {
    return {random({rows, width}), input_grads_.emplace_back(Gradient::wanted_if(true))};
  }

  Parameter* weight(at::IntArrayRef shape, double deviation = 1) {
    return &weights_.emplace_back(
        Parameter{random(shape, deviation), at::empty(shape, at::TensorOptions(device_))});
  }

  [[nodiscard]] at::Tensor ids(const std::vector<int64_t>& values) const {
    return upload(host_tensor(values, device_), device_);
  }

  [[nodiscard]] Sequences rows(const std::vector<int64_t>& lengths) const {
    return make_sequences(lengths, {lengths.begin(), lengths.end()}, device_).to(device_);
  }

  // Before the backward pass, which may overwrite what it is given.
  void output(const Value& value) {
    results.push_back(value.data.clone());
    if (value.grad.wanted()) value.grad.add(random(value.data.sizes()));
  }

  TrialResults finish() {
    tape_.run_backward();
    for (const Gradient& grad : input_grads_) results.push_back(grad.take());
    for (const Parameter& weight : weights_) results.push_back(weight.grad);
    return results;
  }

  Context context{&tape_, 0};
  TrialResults results;

 private:
  at::Device device_;
  at::ScalarType type_;
  at::Generator generator_ = at::detail::createCPUGenerator(0);
  Tape tape_;
  std::vector<Gradient> input_grads_;
  std::deque<Parameter> weights_;
};

class TrialList {
 public:
  explicit TrialList(at::ScalarType type) : type_(type) {}

  std::vector<Trial> trials;

  void add_norm(int64_t width, bool centres) {
    add(fmt::format("{} of {}", centres ? "LayerNorm" : "RMSNorm", width), [=](Bench& bench) {
      const Norm norm{bench.weight({width}), centres ? bench.weight({width}) : nullptr, 1e-5};
      Value stream = bench.input(kRows, width);
      const Dropout dropout = bench.context.dropout(0.1, bench.rows({kRows}));
      bench.output(add_normalize(bench.context, stream, bench.input(kRows, width), dropout, norm));
      bench.output(stream);
    });
  }

  void add_branch(const FeedForward& layer) {
    add_activation(sizes_of(layer.up.layer).outputs, layer.activation, layer.gated);
  }

  // A few experts stand for all. Their groups are uneven, and one is empty.
  void add_branch(const Experts& layer) {
    if (layer.shared) add_branch(layer.shared->layer);
    for (const ExpertProjection* projection : {&layer.up, &layer.down}) {
      const bool transposed = projection->stack.transposed;
      const std::vector<int64_t> shape =
          static_cast<const Weight*>(projection->stack.weight)->shape;
      const int64_t inputs = shape[transposed ? 1 : 2];
      const int64_t outputs = shape[transposed ? 2 : 1];
      if (projection == &layer.up) add_activation(outputs, layer.activation, /*gated=*/true);
      add(
          fmt::format("experts of {} to {}", inputs, outputs),
          [=](Bench& bench) {
            const GroupedLinear stack{bench.weight({3, shape[1], shape[2]}, 1 / std::sqrt(inputs)),
                                      transposed};
            const Groups groups(bench.ids({kRows - 3, 0, 3}), kRows);
            // Twice, so that the second adds to the first's gradients.
            const Value input = bench.input(kRows, inputs);
            for (int i = 0; i < 2; ++i)
              bench.output(grouped_linear(bench.context, input, stack, groups));
          },
          FastPath::kGrouped);
    }
  }

  void add_activation(int64_t width, Activation function, bool gated) {
    add(fmt::format("an activation of {}", width), [=](Bench& bench) {
      bench.output(activate(bench.context, bench.input(kRows, width), function, gated));
    });
  }

  void add_branch(const SelfAttention& layer) {
    for (const Norm& norm : layer.norms) {
      if (norm.weight != nullptr)
        add_norm(static_cast<const Weight*>(norm.weight)->shape[0], /*centres=*/false);
    }
    const Attention shape = layer.shape;
    const int64_t heads = shape.heads + shape.key_heads;
    const int64_t width = (heads + shape.key_heads) * shape.head_size;
    add(fmt::format("rotating {} heads of {}", heads, shape.head_size), [=](Bench& bench) {
      const at::Tensor rows = bench.random({kRows, width});
      const at::Tensor cos_sin = bench.random({kRows, shape.head_size / 2 * 2}).to(at::kFloat);
      rotate(rows, heads, shape.head_size, cos_sin, /*backward=*/false);
      bench.output({rows});
    });
    add(
        fmt::format("{}attention with {} and {} heads of {}{}", shape.causal ? "causal " : "",
                    shape.heads, shape.key_heads, shape.head_size,
                    shape.sinks != nullptr ? ", and sinks" : ""),
        [=](Bench& bench) {
          const Sequences rows = bench.rows({197, 1, 67});
          // T5 doesn't scale its scores, which on such inputs would pick single keys.
          Attention scaled = shape;
          scaled.scale = 1 / std::sqrt(shape.head_size);
          if (shape.sinks != nullptr) scaled.sinks = bench.weight({shape.heads});
          bench.output(
              self_attention(bench.context, bench.input(rows.rows(), width), scaled, rows, {}));
        },
        FastPath::kCudnn);
  }

  void add_branch(const DeltaNet& layer) {
    DeltaHeads heads = layer.heads;
    add_norm(heads.value_size, /*centres=*/false);
    add_activation(2 * heads.values(), Activation::kSilu, /*gated=*/true);
    add(fmt::format("DeltaNet with {} and {} heads of {}", heads.value_heads, heads.key_heads,
                    heads.key_size),
        [=](Bench& bench) mutable {
          const Sequences rows = bench.rows({kRows, 1, kRows});
          heads.convolution = bench.weight({heads.width(), 1, 4}, 0.5);
          heads.log_speed = bench.weight({heads.value_heads});
          heads.step_bias = bench.weight({heads.value_heads});
          const Value projected = bench.input(rows.rows(), heads.width());
          bench.output(delta_net(bench.context, projected,
                                 bench.input(rows.rows(), 2 * heads.value_heads), heads, rows));
        });
  }

  void add_branch(const LayerInput& layer) {
    add_activation(2 * sizes_of(layer.gate.layer).outputs, layer.activation, /*gated=*/true);
  }

  // It has no fast path.
  void add_branch(const CrossAttention& /*layer*/) {}

  void add_loss(int64_t vocabulary, double soft_cap) {
    add(fmt::format("the loss over {} tokens{}", vocabulary, soft_cap > 0 ? ", capped" : ""),
        [=](Bench& bench) {
          constexpr int64_t kWidth = 16;
          Parameter* head = bench.weight({padded_vocabulary(vocabulary), kWidth}, 0.5);
          head->padding = head->value.size(0) - vocabulary;
          const Labels labels{bench.ids({0, vocabulary / 3, vocabulary - 1}),
                              bench.random({3}).to(at::kFloat)};
          bench.output(
              {head_loss(bench.context, bench.input(3, kWidth), {{head}, soft_cap}, labels, 1)});
        });
  }

  void add_nf4() {
    add("NF4", [type = type_](Bench& bench) {
      constexpr int64_t kBlocks = 131;
      const at::Tensor values = bench.random({kBlocks * kNf4Block});
      const at::Tensor on_host = values.to(at::kCPU, at::kFloat);
      const at::Tensor blocks = at::empty({kBlocks * kNf4Words});
      quantize_nf4({on_host.const_data_ptr<float>(), kBlocks * kNf4Block},
                   {blocks.data_ptr<float>(), kBlocks * kNf4Words});
      bench.output({dequantize_nf4(blocks.to(values.device()), type)});
    });
  }

  void add_update() {
    add("AdamW", [](Bench& bench) {
      constexpr int64_t kCount = 20'032;
      const auto state = [&] { return bench.random({kCount}).to(at::kFloat); };
      const AdamWTensors tensors{
          state(), state(), state(), state().square(), bench.random({kCount}), kCount / 3};
      bench.output({sum_of_squares(tensors.grads)});
      adamw(tensors, {0.5, 0.9, 0.99, 1e-3, 0.5, 3, 0.25});
      bench.results.insert(bench.results.end(),
                           {tensors.master, tensors.mean, tensors.square, tensors.weights});
    });
  }

  void add_projection(const Linear& layer) {
    const LayerSizes sizes = sizes_of(layer);
    if (!suits_fp8(sizes.inputs, sizes.outputs)) return;
    const std::string name = fmt::format("{} to {} in FP8", sizes.inputs, sizes.outputs);
    add("rounding for " + name, [=](Bench& bench) {
      for (const at::ScalarType format : {at::kFloat8_e4m3fn, at::kFloat8_e5m2}) {
        const Fp8Forms forms =
            to_fp8(bench.random({kRows, sizes.inputs}), format, Fp8Layouts::kBoth);
        for (const Fp8Matrix& form : {forms.straight, forms.transposed}) {
          bench.output({form.data.to(at::kFloat).mul(form.scale)});
        }
      }
    });
    add(
        name,
        [=, shape = static_cast<const Weight*>(layer.weight)->shape](Bench& bench) {
          const Linear own{bench.weight(shape, 1 / std::sqrt(sizes.inputs)),
                           layer.bias != nullptr ? bench.weight({sizes.outputs}) : nullptr,
                           layer.transposed};
          // Twice, so that the second adds to the first's gradients.
          const Value input = bench.input(kRows, sizes.inputs);
          for (int i = 0; i < 2; ++i) bench.output(fp8_linear(bench.context, input, own));
        },
        FastPath::kFp8);
  }

 private:
  void add(std::string name, std::function<void(Bench&)> work, FastPath path = FastPath::kPacks) {
    if (std::ranges::find(trials, name, &Trial::name) != trials.end()) return;
    trials.push_back({std::move(name), path, [work = std::move(work), type = type_](auto device) {
                        Bench bench(device, type);
                        work(bench);
                        return bench.finish();
                      }});
  }

  at::ScalarType type_;
};

}  // namespace

std::vector<Trial> trials_of(const Model& model, at::ScalarType type, bool fp8) {
  TrialList list(type);
  for (const Unit& unit : model.units) {
    if (unit.block == nullptr) continue;
    for (const Sublayer& sublayer : unit.block->sublayers) {
      list.add_norm(model.width(), sublayer.norm.bias != nullptr);
      std::visit([&](const auto& branch) { list.add_branch(branch); }, sublayer.branch);
    }
    for (const Projection* projection : unit.block->projections()) {
      if (fp8) list.add_projection(projection->layer);
    }
  }
  for (const double soft_cap : {0, 2}) list.add_loss(model.vocab_size, soft_cap);
  if (std::ranges::any_of(model.weights, &Weight::is_nf4)) list.add_nf4();
  list.add_update();
  return list.trials;
}

double distance(const TrialResults& actual, const TrialResults& expected) {
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const at::Tensor reference = expected[i].to(actual.at(i).device(), at::kFloat);
    const at::Tensor error = actual[i].to(at::kFloat).sub(reference);
    for (const double order : {2.0, double{INFINITY}}) {
      const auto relative = error.norm(order).div(reference.norm(order)).item<double>();
      largest = std::isfinite(relative) ? std::max(largest, relative) : INFINITY;
    }
  }
  return largest;
}

double trial_tolerance(at::ScalarType type) {
  if (type == at::kFloat) return 1e-4;
  return type == at::kHalf ? 4e-3 : 3e-2;
}

}  // namespace riata
