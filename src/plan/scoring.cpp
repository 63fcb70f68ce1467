#include "plan/scoring.h"

#include <algorithm>

#include "base/numbers.h"
#include "infer/generation_settings.h"
#include "infer/predictor.h"
#include "model/layers.h"

namespace riata {
namespace {

// A cache that grows leaves gaps behind, which are too small to use again.
constexpr double kCacheWithGaps = 1.05;

BatchShape::Rows rows_of(int64_t examples, int64_t length) {
  const auto count = static_cast<double>(examples * length);
  return {count, static_cast<double>(length), count * static_cast<double>(length),
          static_cast<double>(examples)};
}

struct Scorer {
  const Model& model;
  const Allocation& allocation;
  const HeldOutShape& held_out;
  int64_t loss_tokens;

  [[nodiscard]] bool has_encoder() const {
    return model.family.architecture == Architecture::kEncoderDecoder;
  }

  [[nodiscard]] BatchShape shape_of(int64_t examples, int64_t target) const {
    const auto labels = static_cast<double>(examples * target);
    if (has_encoder())
      return {rows_of(examples, target), rows_of(examples, held_out.prompt), labels};
    return {rows_of(examples, std::min(held_out.prompt + target, model.max_length)), {}, labels};
  }

  // Each rank has the whole weights, and nothing else of the state.
  [[nodiscard]] Memory memory_of(const Layout& layout, const BatchShape& shape) const {
    BufferMap frozen(model);
    for (BufferSpec& spec : frozen.specs) spec.role.trained = false;
    const Placement place{model,
                          frozen,
                          {.precision = layout.precision,
                           .offload = layout.offloads_weights() ? Offload::kAll : Offload::kNone}};
    return count_memory(build_program(place, Purpose::kInference), place,
                        {place, allocation.generation, Purpose::kInference, shape}, allocation);
  }

  [[nodiscard]] Scoring measure(Scoring scoring, const Layout& layout) const {
    const int64_t most = scoring.prompts > 0 ? scoring.prompts : held_out.count;
    const int64_t at_once = std::clamp<int64_t>(
        loss_tokens / std::max<int64_t>(held_out.prompt + held_out.target, 1), 1, most);
    const Memory loss = memory_of(layout, shape_of(at_once, held_out.target));
    scoring.weights = loss.weights;
    scoring.device = loss.device();
    if (scoring.prompts > 0) {
      // All the prompts go through in one pass. The cache stays while the next batch is scored.
      const Memory start = memory_of(layout, shape_of(scoring.prompts, 1));
      const double element = static_cast<double>(c10::elementSize(layout.precision));
      const int64_t length =
          std::min((has_encoder() ? 1 : held_out.prompt) + scoring.new_tokens, model.max_length);
      const auto sequences = static_cast<double>(scoring.prompts * scoring.beams);
      const CacheSizes sizes = cache_sizes(model, length);
      const double grown = element * sequences * static_cast<double>(sizes.beam);
      scoring.cache = grown + element * rows_of(scoring.prompts, held_out.prompt).count *
                                  static_cast<double>(sizes.source);
      // A block's cache is copied when it grows or its beams move. Logits are copied to fp32.
      const double layers = static_cast<double>(model.blocks()) / (has_encoder() ? 2 : 1);
      const double step =
          grown / layers + sequences * static_cast<double>(model.vocab_size) * (element + 4);
      scoring.device =
          std::max(loss.device(), start.device()) + kCacheWithGaps * scoring.cache + step;
    }
    scoring.fits = scoring.device <= allocation.device_memory &&
                   (!allocation.gpus || loss.host <= allocation.host_memory);
    return scoring;
  }

  [[nodiscard]] std::string find_fix(const Scoring& asked, Layout layout) const {
    for (const bool offloads : {false, true}) {
      if (offloads) layout.offload = Offload::kAll;
      for (Scoring smaller = asked;; smaller.prompts /= 2) {
        if (measure(smaller, layout).fits) {
          const std::string batch = fmt::format(" --eval-batch-size {}", smaller.prompts);
          return fmt::format("give{}{}", offloads ? " --offload all" : "",
                             smaller.prompts < asked.prompts ? batch : "");
        }
        if (smaller.prompts <= 1) break;
      }
    }
    return "use fewer --num-beams or a lower --max-length, or evaluate on a larger device";
  }
};

}  // namespace

Scoring plan_scoring(const InferOptions& options, const ModelChoice& choice, const Model& model,
                     const Layout& layout, const Allocation& allocation,
                     const HeldOutShape& held_out) {
  Scoring asked;
  if (held_out.has_answers && !options.loss_only) {
    const ModelConfig defaults(generation_file(choice));
    asked = {
        .prompts = std::min(options.eval_batch_size, divide_up(held_out.count, allocation.ranks)),
        .beams = options.num_beams.value_or(defaults.size("num_beams", 1)),
        .new_tokens =
            options.max_new_tokens.value_or(defaults.size("max_new_tokens", held_out.target))};
  }
  const Scorer scorer{
      model, allocation, held_out,
      options.layout.micro_batch_tokens.value_or(Predictor::micro_batch_tokens(allocation.gpus))};
  Scoring scoring = scorer.measure(asked, layout);
  if (!scoring.fits) scoring.fix = scorer.find_fix(asked, layout);
  return scoring;
}

}  // namespace riata
