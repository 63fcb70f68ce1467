#include "checkpoint/run_state.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace riata {
namespace {

constexpr int kVersion = 1;

}  // namespace

std::string RunState::to_json() const {
  return Json{{"version", kVersion},
              {"settings", settings},
              {"batch_size", batch_size},
              {"total_steps", total_steps},
              {"step", step},
              {"updates", updates},
              {"loss_scale", loss_scale.value},
              {"clean_steps", loss_scale.clean_steps},
              {"hopeless_skips", loss_scale.hopeless_skips},
              {"best", best ? Json{{"step", best->step},
                                   {"eval_loss", best->eval_loss},
                                   {"metric", best->metric},
                                   {"value", best->value}}
                            : Json()},
              {"exports_best", exports_best},
              {"stalls", stalls},
              {"stopped_early", stopped_early},
              {"exported_step", exports_best && best ? best->step : step},
              {"ranks", ranks},
              {"zero", zero},
              {"precision", precision},
              {"device", device},
              {"micro_batch_tokens", micro_batch_tokens},
              {"expert_parallel", expert_parallel},
              {"context_parallel", context_parallel},
              {"pipeline_stages", pipeline_stages}}
      .dump();
}

RunState RunState::from_json(const std::string& text, const fs::path& checkpoint) {
  const Json json = parse_json(text, checkpoint.string());
  try {
    // Not an InputError, which would pass for damage and let the run fall back to an older step.
    if (json.at("version") > kVersion) {
      throw Error("{} was written by a later release of Riata; use that one", checkpoint.string());
    }
    std::optional<Best> best;
    if (const Json& entry = json.at("best"); !entry.is_null()) {
      best = Best{entry.at("step"), entry.at("eval_loss"), entry.value("metric", "loss"),
                  entry.value("value", entry.at("eval_loss"))};
    }
    return {
        .settings = json.at("settings").get<Settings>(),
        .batch_size = json.at("batch_size"),
        .total_steps = json.at("total_steps"),
        .step = json.at("step"),
        .updates = json.at("updates"),
        .loss_scale = {json.at("loss_scale"), json.at("clean_steps"), json.at("hopeless_skips")},
        .best = best,
        .exports_best = json.value("exports_best", false),
        .stalls = json.value("stalls", int64_t{0}),
        .stopped_early = json.value("stopped_early", false),
        .ranks = json.at("ranks"),
        .zero = json.at("zero"),
        .precision = json.at("precision"),
        .device = json.at("device"),
        .micro_batch_tokens = json.at("micro_batch_tokens"),
        .expert_parallel = json.value("expert_parallel", 1),
        .context_parallel = json.value("context_parallel", 1),
        .pipeline_stages = json.value("pipeline_stages", 1)};
  } catch (const Json::exception& error) {
    throw InputError("{} doesn't describe a run: {}", checkpoint.string(), error.what());
  }
}

}  // namespace riata
