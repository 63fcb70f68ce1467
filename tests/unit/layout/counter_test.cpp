#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>
#include <gtest/gtest.h>

#include "layout/meshes.h"
#include "layout/search.h"
#include "ops/cpu/arena.h"
#include "ops/device.h"
#include "tiny_models.h"

namespace riata {
namespace {

Model model_of(const Json& config, const std::optional<Lora>& lora = {}) {
  return build_model(ModelConfig::of(config), lora);
}

Estimate estimate_of(const Model& model, const Layout& layout, const Allocation& allocation,
                     int64_t length, int64_t examples) {
  return LayoutSearch(model, even_workload({length, 0, length}, examples), allocation)
      .estimate(layout);
}

// Six for each weight in a matmul, and fourteen for each layer, column and key that a query sees.
TEST(Profile, FindsTheUsualFlops) {
  const Model model = model_of({{"model_type", "gpt2"}});
  const BufferMap buffers(model);
  const Placement place{model, buffers};
  constexpr double kLength = 1024;
  constexpr double kWeights = 12 * 12 * 768 * 768 + 50304 * 768;
  for (const int generation : {0, kAmpere}) {
    const Profile profile(place, generation, Purpose::kStep,
                          {{kLength, kLength, kLength * kLength, 1}, {}, kLength});
    double flops = 0;
    double kept = 0;
    for (const Instruction& next : build_program(place, Purpose::kStep)) {
      if (next.op > Op::kBackward) continue;
      flops += profile.footprint(next).flops;
      kept += profile.footprint(next).kept;
    }
    EXPECT_DOUBLE_EQ(flops, kLength * (6 * kWeights + 14 * 12 * 768 * kLength / 2));
    EXPECT_EQ(kept, 0);
  }
  EXPECT_FALSE(model.weights.front()->value.defined());
}

TEST(Counter, PlacesEighteenBytesAParameterAsTheStageSays) {
  const Model model = model_of({{"model_type", "llama"}});
  const auto count = static_cast<double>(model.parameters());
  const auto bytes = [&](int zero, Offload offload) {
    const Layout layout{
        .precision = at::kBFloat16, .zero = zero, .micro_batch_tokens = 8, .offload = offload};
    return estimate_of(model, layout, {.generation = kAmpere, .ranks = 8}, 8, 8).memory.state() /
           count;
  };
  EXPECT_NEAR(bytes(0, Offload::kNone), 18, 1e-3);
  EXPECT_NEAR(bytes(1, Offload::kNone), 6 + 12.0 / 8, 1e-3);
  EXPECT_NEAR(bytes(2, Offload::kNone), 2 + 16.0 / 8, 1e-3);
  EXPECT_NEAR(bytes(3, Offload::kNone), 18.0 / 8, 1e-3);
  EXPECT_NEAR(bytes(3, Offload::kOptimizer), 2.0 / 8, 1e-3);
  EXPECT_EQ(bytes(3, Offload::kAll), 0);
}

TEST(Counter, TimesTheRingAndTheRecomputation) {
  const Model model = model_of({{"model_type", "llama"}});
  const Allocation nodes{.generation = kAmpere, .ranks = 4, .network = 1e9};
  Layout layout{.precision = at::kBFloat16, .micro_batch_tokens = 512};
  const StepTime plain = estimate_of(model, layout, nodes, 512, 4).time;
  const double all_reduce = 2 * 0.75 * 4 * static_cast<double>(model.parameters()) / 1e9;
  EXPECT_NEAR(plain.transfers, all_reduce, 1e-3 * all_reduce);
  layout.recompute = model.blocks();
  EXPECT_NEAR(estimate_of(model, layout, nodes, 512, 4).time.compute / plain.compute, 4.0 / 3,
              0.01);
}

TEST(Counter, KnowsEveryFamilyOnEveryKindOfGpu) {
  for (const std::string& family : kFamilies) {
    const Model model = model_of(tiny_config(family, 3, 128));
    const int64_t source = model.first_decoder_unit > 0 ? 100 : 0;
    const Workload uneven{.steps = {{{300, source, 10}, {120, source, 5}, {110, source, 5}}},
                          .longest = 300,
                          .held_out_tokens = 500};
    for (const int generation : {kAmpere - 1, kAmpere, kHopper}) {
      const LayoutSearch search(model, uneven, {.generation = generation});
      Layout layout{
          .precision = at::kBFloat16, .fp8 = generation == kHopper, .micro_batch_tokens = 1024};
      const double whole = search.estimate(layout).memory.activations;
      layout.recompute = model.blocks();
      EXPECT_LT(search.estimate(layout).memory.activations, whole) << family;
    }
  }
}

// The most that the arena holds for the state and two steps, of two micro-batches on each rank.
double real_peak(Model& model, const Layout& layout, int ranks, const Batch& batch) {
  TensorBytes& bytes = arena_bytes();
  const int64_t before = bytes.peak = bytes.live;
  Recorder::Calls calls;
  Engine engine(model, layout, recording_mesh(0, layout.mesh(ranks), calls));
  for (int step = 0; step < 2; ++step) {
    engine.compute_gradients(std::vector{batch, batch}, 1);
    engine.update({.epsilon = 1});
  }
  return static_cast<double>(bytes.peak - before);
}

TEST(Engine, HoldsAFrozenMatrixInFourAndAHalfBitsAWeight) {
  prepare_cpu(1, /*poison=*/false);
  const c10::InferenceMode without_autograd;
  const auto bytes = [](bool is_nf4, int ranks) {
    Model model = model_of(tiny_config("llama", 2, 512), Lora{4, 4});
    if (is_nf4) quantize_base(model);
    const Layout layout{.precision = at::kBFloat16, .zero = 3, .micro_batch_tokens = 8};
    Recorder::Calls calls;
    const int64_t before = arena_bytes().live;
    const Engine engine(model, layout, recording_mesh(0, layout.mesh(ranks), calls));
    return static_cast<double>(arena_bytes().live - before);
  };
  constexpr double kWeights = 2 * 512 * (2 * 512 + 2 * 256 + 3 * 1536);
  for (const int ranks : {1, 4})
    EXPECT_NEAR(16 - 8 * ranks * (bytes(false, ranks) - bytes(true, ranks)) / kWeights, 4.5, 0.01);
}

class Peak : public testing::TestWithParam<std::string> {};

TEST_P(Peak, OfTensorsIsWithinFivePercentOfTheEstimate) {
  prepare_cpu(1, /*poison=*/false);
  at::set_num_threads(1);  // as in a dry run
  const c10::InferenceMode without_autograd;
  constexpr int64_t kLength = 96;
  constexpr int kRanks = 2;
  double worst = 0;
  for (int choice = -1; choice < 16; ++choice) {
    const auto has = [&](int bit) { return (choice >> bit & 1) != 0; };
    Model model = model_of(tiny_config(GetParam(), 5, 64),
                           has(0) ? std::optional(Lora{4, 1, has(1) ? 0.1 : 0}) : std::nullopt);
    const int64_t source = model.first_decoder_unit > 0 ? kLength : 0;
    const int stride = has(0) ? 3 : 1;
    const Layout layout{
        .precision = choice % 3 == 0 ? at::kBFloat16 : at::kFloat,
        .zero = has(3) ? 3 : choice % 3,
        .micro_batch_tokens = 2 * (kLength + source),
        .recompute = has(1) ? model.blocks() - choice % 3 : 0,
        .offload = has(2) ? (has(0) ? Offload::kAll : Offload::kOptimizer) : Offload::kNone};
    const double real =
        real_peak(model, layout, kRanks, tiny_batch(model, {kLength, kLength}, stride));
    if (choice < 0) continue;  // It has left the matmul's scratch, which counts as runtime.
    const LayoutSearch search(
        model, even_workload({kLength + source, source, kLength / stride}, 4 * kRanks),
        {.ranks = kRanks});
    const double ratio = search.estimate(layout).memory.tensors() / real;
    EXPECT_NEAR(ratio, 1, 0.05) << layout.flags() << (has(0) ? ", LoRA" : "");
    worst = std::max(worst, std::abs(ratio - 1));
  }
  RecordProperty("worst_error", std::to_string(worst));
}

TEST(PeakOfTensors, IsAsCloseForEveryStageAndForLongExamples) {
  prepare_cpu(1, /*poison=*/false);
  at::set_num_threads(1);
  const c10::InferenceMode without_autograd;
  constexpr int64_t kLength = 192;
  const Model model = model_of(tiny_config("llama", 8, 64), std::nullopt);
  const std::vector batches(8, tiny_batch(model, {kLength}));
  for (Layout layout : {Layout{.stages = 2},
                        {.recompute = 8, .stages = 4},
                        {.stages = 2, .chunks_per_stage = 2},
                        {.zero = 3, .context_parallel = 2},
                        {.recompute = 8, .mlp_tile_tokens = 50},
                        {.recompute = 8, .keeps_attention = true, .offloads_inputs = true}}) {
    const int ranks = layout.stages * layout.context_parallel;
    layout.micro_batch_tokens = kLength / layout.context_parallel;
    const Estimate estimate =
        LayoutSearch(model, even_workload({kLength, 0, kLength}, 8), {.ranks = ranks})
            .estimate(layout);
    int64_t real = 0;
    // The first run leaves the matmul's scratch.
    for (int rank = -1; rank < ranks; ++rank) {
      Model fresh = model_of(tiny_config("llama", 8, 64), std::nullopt);
      TensorBytes& bytes = arena_bytes();
      const int64_t before = bytes.peak = bytes.live;
      Recorder::Calls calls;
      Engine(fresh, estimate.layout, recording_mesh(std::max(rank, 0), layout.mesh(ranks), calls))
          .compute_gradients(batches, 1);
      if (rank >= 0) real = std::max(real, bytes.peak - before);
    }
    EXPECT_NEAR(estimate.memory.tensors() / static_cast<double>(real), 1, 0.05) << layout.flags();
  }
}

TEST(Cuts, CountWhatEachUnitCosts) {
  EXPECT_EQ(cut_evenly({0, 1, 1, 1, 1, 1, 1, 1, 3}, 2), std::vector<size_t>({6}));
  EXPECT_EQ(cut_evenly({0, 1, 1, 1, 1, 9}, 3), std::vector<size_t>({3, 5}));
  EXPECT_EQ(cut_evenly({0, 1, 1}, 3), std::vector<size_t>({1, 2}));
}

INSTANTIATE_TEST_SUITE_P(Families, Peak, testing::ValuesIn(kFamilies));

}  // namespace
}  // namespace riata
