// Whether a device computes what the CPU does, and how fast.

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/log.h"
#include "check/check.h"
#include "comm/setup.h"
#include "engine/engine.h"
#include "layout/allocation.h"
#include "model/trials.h"
#include "ops/device.h"
#include "pretrained/loading.h"
#include "tasks/objective.h"

namespace riata {
namespace {

constexpr int kSteps = 10;
constexpr int kExperts = 12;
constexpr double kLossScale = 1024;  // for fp16; it changes nothing else

// A Llama with heads of 64, half as many for keys.
Model llama(int layers, int width, int vocabulary) {
  return build_model(ModelConfig::of({{"model_type", "llama"},
                                      {"num_hidden_layers", layers},
                                      {"hidden_size", width},
                                      {"intermediate_size", 3 * width},
                                      {"num_attention_heads", width / 64},
                                      {"num_key_value_heads", width / 128},
                                      {"vocab_size", vocabulary}}),
                     std::nullopt);
}
Model tiny_llama() { return llama(2, 128, 331); }

// With sinks, a window, clamped experts and a balancing loss. Each token takes every expert, or
// rounding would change its choice.
Model tiny_mixture() {
  return build_model(ModelConfig::of({{"model_type", "gpt_oss"},
                                      {"num_hidden_layers", 2},
                                      {"hidden_size", 128},
                                      {"intermediate_size", 64},
                                      {"num_attention_heads", 2},
                                      {"num_key_value_heads", 1},
                                      {"num_experts", kExperts},
                                      {"num_experts_per_tok", kExperts},
                                      {"sliding_window", 24},
                                      {"output_router_logits", true},
                                      {"vocab_size", 331}}),
                     std::nullopt);
}

// A new model that learns to count in steps of three, from one batch.
class Exercise {
 public:
  Exercise(Model model, const Layout& layout, Mesh mesh, const std::vector<int64_t>& lengths)
      : model_(std::move(model)),
        tokens_(static_cast<double>(std::reduce(lengths.begin(), lengths.end()))) {
    const auto shares = split_batch(lengths, mesh.shape.ranks, layout.micro_batch_tokens);
    const auto count = [&](int64_t length, Example& example) { example = counting(length); };
    for (const MicroBatch& items : shares[mesh[MeshAxis::kShard].rank()]) {
      micro_batches_.push_back(
          make_batch(causal_objective(), {}, lengths, items, count, layout.device));
    }
    const auto draw = [](const PartSlice& slice, float* out) {
      initialize(*slice.part, 0, slice.first, slice.count, out);
    };
    for (Buffer& buffer : engine_.emplace(model_, layout, std::move(mesh)).buffers())
      fill(buffer, State::kWeights, draw);
    engine_->publish();
  }

  // Returns the loss and the gradient's norm.
  std::array<double, 2> step() {
    const Engine::Totals totals = engine_->compute_gradients(micro_batches_, tokens(), kLossScale);
    flops_ = totals.flops;
    engine_->update({2e-4, 0.9, 0.999, 1e-5, 0.1, ++steps_, 1 / kLossScale});
    return {totals.loss / tokens(), totals.grad_norm / kLossScale};
  }

  [[nodiscard]] double tokens() const { return tokens_; }
  [[nodiscard]] double flops() const { return flops_; }

 private:
  [[nodiscard]] Example counting(int64_t labels) const {
    Example example;
    for (int64_t i = 0; i <= labels; ++i) {
      example.tokens.push_back(static_cast<int32_t>((labels + 3 * i) % model_.vocab_size));
    }
    example.is_target.assign(example.tokens.size(), 1);
    return example;
  }

  Model model_;
  double tokens_;
  double flops_ = 0;
  std::vector<Batch> micro_batches_;
  std::optional<Engine> engine_;
  int64_t steps_ = 0;
};

using Curve = std::vector<std::array<double, 2>>;

Curve ten_steps(Model model, const Layout& layout, Mesh mesh) {
  Exercise exercise(std::move(model), layout, std::move(mesh), {131, 3, 40, 17, 64, 9, 29});
  Curve curve(kSteps);
  std::ranges::generate(curve, [&] { return exercise.step(); });
  return curve;
}

// Prints the largest error of any rank, and returns whether it is small enough.
bool judge(const World& world, const std::string& what, double error, double tolerance) {
  constexpr double kUnit = 1e-12;
  const double bounded = error < 1e3 ? error : 1e3;  // also for NaN
  const double worst = kUnit * static_cast<double>(world.max(std::llround(bounded / kUnit)));
  log::info("  {}: off by {:.1e}, of {:.0e} allowed{}", what, worst, tolerance,
            worst <= tolerance ? "" : ", WRONG");
  return worst <= tolerance;
}

bool check_operators(const World& world, const Layout& layout, const Model& model) {
  const std::vector<Trial> trials = trials_of(model, layout.precision, layout.fp8);
  const double tolerance = trial_tolerance(layout.precision);
  double worst = 0;
  std::string culprit;
  world.together([&] {
    for (const Trial& trial : trials) {
      const double error = distance(trial.run(layout.device), trial.run(at::kCPU));
      if (error > tolerance) culprit += "; " + trial.name;
      worst = std::max(worst, error);
    }
  });
  return judge(world, fmt::format("{} operators{}", trials.size(), culprit), worst, tolerance);
}

bool check_training(const CheckOptions& options, const World& world, const Layout& layout,
                    Model model, const Curve& expected) {
  const Curve actual =
      ten_steps(std::move(model), layout,
                make_mesh(options.comm, world, layout.device, layout.mesh(world.size())));
  double worst = 0;
  for (int step = 0; step < kSteps; ++step) {
    for (const int i : {0, 1}) {
      const double error = std::abs(actual[step][i] / expected[step][i] - 1);
      worst = std::isfinite(error) ? std::max(worst, error) : INFINITY;
    }
  }
  return judge(world,
               fmt::format("ten steps at stage 3{}, loss {:.4f} to {:.4f}",
                           layout.expert_parallel > 1 ? " with experts divided" : "",
                           actual.front()[0], actual.back()[0]),
               worst, layout.fp8 ? 0.1 : trial_tolerance(layout.precision));
}

// Each rank by itself, so that a slow device stands out.
void benchmark(const World& world, Layout layout) {
  constexpr int kWarmUp = 2;
  const bool on_gpu = layout.device.is_cuda();
  layout.zero = 0;
  layout.micro_batch_tokens = 8192;
  Exercise exercise(on_gpu ? llama(4, 2048, 32000) : tiny_llama(), layout, Mesh(),
                    std::vector<int64_t>(on_gpu ? 8 : 2, on_gpu ? 1024 : 256));
  for (int step = 0; step < kWarmUp; ++step) exercise.step();
  const auto start = Clock::now();
  for (int step = 0; step < kSteps; ++step) exercise.step();
  const auto speed = std::llround(kSteps * exercise.tokens() / seconds_since(start));
  const int64_t slowest = world.min(speed);
  const double flops = exercise.flops() / exercise.tokens() * static_cast<double>(slowest);
  log::info("  {}: {} to {} tokens/s a rank, MFU from {:.1f}%",
            on_gpu ? "4 Llama blocks of 2,048, on 8 x 1,024 tokens" : "the tiny model's speed",
            log::count(slowest), log::count(world.max(speed)),
            100 * flops / peak_flops(layout.device, layout.precision));
}

std::vector<Layout> precisions_of(const World& world, at::Device device) {
  const Allocation ranks = present_ranks(world, device);
  const Layout fp32{.device = device, .zero = 3, .micro_batch_tokens = 140};
  std::vector<Layout> layouts{fp32, fp32};
  layouts[1].precision = ranks.gpus && ranks.generation < kAmpere ? at::kHalf : at::kBFloat16;
  if (ranks.generation >= kHopper || !ranks.gpus)
    layouts.emplace_back(Layout(layouts[1])).fp8 = true;
  return layouts;
}

}  // namespace

bool check_arithmetic(const CheckOptions& options, const World& world, at::Device device) {
  const Curve on_cpu = ten_steps(tiny_llama(), {.micro_batch_tokens = 1024}, Mesh());
  const int owners = std::gcd(world.size(), kExperts);
  const Curve mixture_on_cpu = ten_steps(tiny_mixture(), {.micro_batch_tokens = 1024}, Mesh());
  bool agrees = true;
  for (Layout layout : precisions_of(world, device)) {
    log::info("{} on the {}, against one CPU rank:", layout.precision_name(),
              device.is_cuda() ? "GPUs" : "CPUs");
    choose_fast_paths(tiny_llama(), layout, options.layout, world);
    agrees = check_operators(world, layout, tiny_llama()) && agrees;
    agrees = check_training(options, world, layout, tiny_llama(), on_cpu) && agrees;
    // In the precisions that such a device trains in.
    if ((layout.precision != at::kFloat) == device.is_cuda()) benchmark(world, layout);
    if (layout.fp8) continue;
    log::info("likewise, a mixture of experts:");
    layout.expert_parallel = owners;
    choose_fast_paths(tiny_mixture(), layout, options.layout, world);
    agrees = check_operators(world, layout, tiny_mixture()) && agrees;
    agrees = check_training(options, world, layout, tiny_mixture(), mixture_on_cpu) && agrees;
  }
  return agrees;
}

}  // namespace riata
