// DPO and its kin, KTO, and reward models, as TRL defines them.

#include <cmath>

#include "tasks/objective.h"

namespace riata {
namespace {

// The groups of labels: the two answers, and for ORPO the prompt before the first.
constexpr int kPromptGroup = 2;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Of an outcome that a logit of `x` speaks for.
struct Surprise {
  explicit Surprise(double x)
      : value(std::max(-x, 0.0) + std::log1p(std::exp(-std::abs(x)))), slope(-sigmoid(-x)) {}
  double value, slope;
};

Figures compare_rewards(std::span<const Outcome> all,
                        const std::function<double(const Outcome&, size_t)>& reward) {
  Figures sums{{"accuracy", 0}, {"margin", 0}, {"chosen_reward", 0}, {"rejected_reward", 0}};
  for (const Outcome& outcome : all) {
    const double chosen = reward(outcome, 0);
    const double rejected = reward(outcome, 1);
    sums["accuracy"] += chosen > rejected ? 1 : 0;
    sums["margin"] += chosen - rejected;
    sums["chosen_reward"] += chosen;
    sums["rejected_reward"] += rejected;
  }
  for (auto& [name, sum] : sums) sum /= static_cast<double>(all.size());
  return sums;
}

// Its targets are the sizes of the groups.
class PairCriterion final : public Criterion {
 public:
  explicit PairCriterion(const TaskOptions& options)
      : Criterion(options.dpo_loss == "sigmoid" || options.dpo_loss == "ipo",
                  options.dpo_loss == "orpo" ? Baseline::kTargets : Baseline::kNone),
        kind_(options.dpo_loss),
        beta_(options.dpo_beta),
        gamma_(options.simpo_gamma) {}

  double loss(const Outcome& outcome, double tokens_a_pair,
              std::span<double> slopes) const override {
    // Each side counts for `value`, whose derivative by its score is first put in `slopes`.
    std::array<double, 2> values{};
    for (const size_t side : {0, 1}) {
      slopes[side] = kind_ == "sigmoid" ? 1 : 1 / outcome.targets[side];
      values.at(side) = (outcome.scores[side] - outcome.reference.at(side)) * slopes[side];
      if (kind_ != "orpo") continue;
      const double rest = std::max(-std::expm1(values.at(side)), 1e-30);
      values.at(side) -= std::log(rest);
      slopes[side] /= rest;
    }
    auto [result, slope] = of_lead(values[0] - values[1]);
    slopes[0] *= slope;
    slopes[1] *= -slope;
    if (kind_ != "orpo") return result;
    for (const int group : {0, kPromptGroup}) {
      result -= outcome.scores[group] / tokens_a_pair;
      slopes[group] -= 1 / tokens_a_pair;
    }
    return result;
  }

  // ORPO adds the mean cross-entropy of all the chosen sequences' tokens.
  [[nodiscard]] double baseline(std::span<const Outcome> all) const override {
    double tokens = 0;
    for (const Outcome& outcome : all) tokens += outcome.targets[0] + outcome.targets[kPromptGroup];
    return tokens / static_cast<double>(all.size());
  }

  [[nodiscard]] Figures figures(std::span<const Outcome> all) const override {
    return compare_rewards(all, [&](const Outcome& outcome, size_t side) {
      return beta_ * (needs_reference ? outcome.scores[side] - outcome.reference.at(side)
                                      : outcome.scores[side] / outcome.targets[side]);
    });
  }

 private:
  // The loss and its derivative.
  [[nodiscard]] std::pair<double, double> of_lead(double lead) const {
    if (kind_ == "ipo") return {std::pow(lead - 0.5 / beta_, 2), 2 * (lead - 0.5 / beta_)};
    if (kind_ == "orpo") return {beta_ * Surprise(lead).value, beta_ * Surprise(lead).slope};
    if (kind_ != "sigmoid" && kind_ != "simpo") throw Error("no formula for --dpo-loss {}", kind_);
    const Surprise surprise(beta_ * lead - (kind_ == "simpo" ? gamma_ : 0));
    return {surprise.value, beta_ * surprise.slope};
  }

  std::string kind_;
  double beta_, gamma_;
};

// Its second score is that of another example's answer after this prompt, and its last target says
// whether the answer is good.
class KtoCriterion final : public Criterion {
 public:
  explicit KtoCriterion(const TaskOptions& options)
      : Criterion(/*with_reference=*/true, Baseline::kMismatches),
        beta_(options.dpo_beta),
        weights_{options.undesirable_weight, options.desirable_weight} {}

  double loss(const Outcome& outcome, double divergence, std::span<double> slopes) const override {
    const bool is_good = outcome.targets.back() > 0;
    const double factor = is_good ? beta_ : -beta_;
    const double value = sigmoid(factor * (outcome.scores[0] - outcome.reference[0] - divergence));
    const double weight = weights_.at(is_good ? 1 : 0);
    slopes[0] = -weight * factor * value * (1 - value);
    return weight * (1 - value);
  }

  [[nodiscard]] double baseline(std::span<const Outcome> all) const override {
    double sum = 0;
    for (const Outcome& outcome : all) sum += outcome.scores[1] - outcome.reference[1];
    return std::max(sum / static_cast<double>(all.size()), 0.0);
  }

  [[nodiscard]] Figures figures(std::span<const Outcome> all) const override {
    const auto mean_reward = [&](bool is_good) {
      double sum = 0;
      double count = 0;
      for (const Outcome& outcome : all) {
        if ((outcome.targets.back() > 0) != is_good) continue;
        sum += beta_ * (outcome.scores[0] - outcome.reference[0]);
        ++count;
      }
      return sum / count;
    };
    return {{"chosen_reward", mean_reward(true)},
            {"rejected_reward", mean_reward(false)},
            {"margin", mean_reward(true) - mean_reward(false)}};
  }

 private:
  double beta_;
  std::array<double, 2> weights_;
};

class RewardCriterion final : public Criterion {
 public:
  double loss(const Outcome& outcome, double /*baseline*/,
              std::span<double> slopes) const override {
    const Surprise surprise(outcome.scores[0] - outcome.scores[1]);
    slopes[0] = surprise.slope;
    slopes[1] = -surprise.slope;
    return surprise.value;
  }

  [[nodiscard]] Figures figures(std::span<const Outcome> all) const override {
    return compare_rewards(
        all, [](const Outcome& outcome, size_t side) { return outcome.scores[side]; });
  }
};

// Where each of an example's two sequences begins, and where the last ends.
std::array<int64_t, 3> bounds_of(const Example& example) {
  const auto& flags = example.is_target;
  return {
      0,
      std::ranges::find_if(flags, [](uint8_t flag) { return flag >= kSecondFlag; }) - flags.begin(),
      std::ssize(flags)};
}

}  // namespace

Objective preference_objective(Task task, const TaskOptions& options, bool whole) {
  const bool learns_prompt = task == Task::kDpo && options.dpo_loss == "orpo";
  const auto label = [=](const Example& example, uint64_t /*key*/) {
    Labelled result{.groups = 3, .targets = {0, 0, 0, example.label == "true" ? 1.0 : 0.0}};
    const std::array bounds = bounds_of(example);
    for (const int side : {0, 1}) {
      const int64_t first = bounds.at(side);
      const int64_t end = bounds.at(side + 1);
      if (first == end) continue;
      for (int64_t next = first + 1; next < end; ++next) {
        const bool is_answer = (example.is_target[next] & kTargetFlag) != 0;
        if (!is_answer && !(learns_prompt && side == 0)) continue;
        const int group = is_answer ? side : kPromptGroup;
        const int64_t position = side * std::ssize(result.tokens) + next - 1 - first;
        result.labels.push_back({position, example.tokens[next], 1, group});
        ++result.targets[group];
      }
      (side == 0 ? result.tokens : result.second)
          .assign(example.tokens.begin() + first, example.tokens.begin() + end - (whole ? 0 : 1));
    }
    return result;
  };
  if (task == Task::kKto) return {label, std::make_shared<KtoCriterion>(options)};
  return {label, std::make_shared<PairCriterion>(options)};
}

Objective reward_objective(const Model& model) {
  const auto label = [&model](const Example& example, uint64_t /*key*/) {
    const auto middle = example.tokens.begin() + bounds_of(example)[1];
    Labelled result{.tokens = {example.tokens.begin(), middle},
                    .second = {middle, example.tokens.end()},
                    .groups = 2};
    result.labels = {{pooled_position(model, result.tokens), 0, 1, 0},
                     {std::ssize(result.tokens) + pooled_position(model, result.second), 0, 1, 1}};
    return result;
  };
  return {label, std::make_shared<RewardCriterion>()};
}

}  // namespace riata
