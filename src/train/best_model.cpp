#include "train/best_model.h"

#include <fmt/ranges.h>

#include <cmath>

#include "base/log.h"

namespace riata {
namespace {

constexpr int64_t kTrainersInterval = 500;

bool decides_result(const TrainOptions& options) {
  return options.load_best_model_at_end || options.early_stopping_patience;
}

// Also under the names that Trainer and TRL give it.
std::string metric_of(const TrainOptions& options) {
  static const std::map<std::string, std::string> kOtherNames{{"rewards/accuracies", "accuracy"},
                                                              {"rewards/margins", "margin"},
                                                              {"macro_f1", "f1"},
                                                              {"f1_macro", "f1"},
                                                              {"spearmanr", "spearman"},
                                                              {"pearsonr", "pearson"},
                                                              {"mse", "loss"}};
  std::string name = options.metric_for_best_model;
  if (lower_case(name).starts_with("eval_")) name.erase(0, name.find('_') + 1);
  if (name.ends_with("_loss")) return name;
  const auto other = kOtherNames.find(lower_case(name));
  return other != kOtherNames.end() ? other->second : lower_case(name);
}

bool prefers_greater(const TrainOptions& options, const std::string& metric) {
  const bool is_error = metric.ends_with("loss") || metric == "kl";
  return metric == metric_of(options) ? options.greater_is_better.value_or(!is_error) : !is_error;
}

// Nothing if it goes by epochs, or evaluates only at the start and the end.
std::optional<int64_t> eval_interval(const TrainOptions& options) {
  if (options.eval_strategy == "epoch") return std::nullopt;
  if (options.eval_steps || options.eval_strategy != "steps") return options.eval_steps;
  return options.logging_steps.value_or(kTrainersInterval);
}

}  // namespace

BestModel::BestModel(const TrainOptions& options, const std::vector<std::string>& figures,
                     int64_t steps_per_epoch)
    : options_(&options), metric_(metric_of(options)), steps_per_epoch_(steps_per_epoch) {
  if (decides_result(options) && !eval_interval(options) && options.eval_strategy != "epoch") {
    throw InputError(
        "{} needs evaluations; give --eval-steps, or --eval-strategy epoch",
        options.load_best_model_at_end ? "--load-best-model-at-end" : "--early-stopping-patience");
  }
  if (std::ranges::count(figures, metric_) > 0) return;
  const std::string fault = fmt::format("--metric-for-best-model is {}, but this run measures {}",
                                        options.metric_for_best_model, fmt::join(figures, ", "));
  if (decides_result(options)) throw InputError("{}; choose one of those", fault);
  if (options.checkpoints.keep_best) log::warning("{}; --keep-best goes by the loss", fault);
  metric_ = "loss";
}

std::string BestModel::describe(const TrainOptions& options) {
  if (!decides_result(options)) return std::string(kUnset);
  const std::string metric = metric_of(options);
  const std::optional<int64_t> interval = eval_interval(options);
  return fmt::format(
      "the {}, by the {} {} of {} examples every {}{}",
      options.load_best_model_at_end ? "best" : "last",
      prefers_greater(options, metric) ? "highest" : "lowest", metric,
      options.data.max_eval_samples ? log::count(*options.data.max_eval_samples) : "all",
      interval ? fmt::format("{} steps", *interval) : "epoch",
      options.early_stopping_patience
          ? fmt::format(", with a patience of {} for a gain of {}",
                        *options.early_stopping_patience, options.early_stopping_threshold)
          : "");
}

bool BestModel::evaluates_after(int64_t step) const {
  if (options_->eval_strategy == "epoch") return step % steps_per_epoch_ == 0;
  const std::optional<int64_t> interval = eval_interval(*options_);
  return interval && step % *interval == 0;
}

bool BestModel::saves_after(int64_t step) const {
  return (options_->save_strategy == "epoch" && step % steps_per_epoch_ == 0) ||
         (options_->save_steps && step % *options_->save_steps == 0);
}

bool BestModel::evaluates_saves() const {
  return options_->checkpoints.keep_best && !decides_result(*options_);
}

bool BestModel::note(const Figures& figures, RunState& state) const {
  const bool keeps = options_->checkpoints.keep_best;
  if (figures.empty() || !(keeps || decides_result(*options_))) return false;
  const bool greater = prefers_greater(*options_, metric_);
  const double value = figures.contains(metric_) ? figures.at(metric_) : NAN;
  const double gain = state.best && state.best->metric == metric_
                          ? (greater ? 1 : -1) * (value - state.best->value)
                          : INFINITY;
  const bool is_best = std::isfinite(value) && std::isfinite(figures.at("loss")) && gain > 0;
  if (is_best) state.best = {state.step, figures.at("loss"), metric_, value};
  if (is_best && keeps) {
    log::info("step {} has the {} held-out {} so far, so its checkpoint stays", state.step,
              greater ? "highest" : "lowest", metric_);
  }
  state.stalls = is_best && gain > options_->early_stopping_threshold ? 0 : state.stalls + 1;
  if (!state.finished() && state.stalls >= options_->early_stopping_patience.value_or(INT64_MAX)) {
    log::info("the held-out {} hasn't improved in {} evaluation(s), so the run ends at step {}",
              metric_, state.stalls, state.step);
    state.stopped_early = true;
  }
  state.exports_best = options_->load_best_model_at_end;
  if (state.finished() && state.exports_best && state.best)
    log::info("the model to export is that of step {}", state.best->step);
  return is_best && keeps;
}

}  // namespace riata
