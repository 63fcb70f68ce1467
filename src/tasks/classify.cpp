// Classification and regression, as in transformers' classes for sequences.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tasks/objective.h"

namespace riata {
namespace {

using Values = std::vector<double>;

double correlation(const Values& a, const Values& b) {
  const auto mean = [](const Values& x) {
    return std::reduce(x.begin(), x.end()) / static_cast<double>(x.size());
  };
  const auto spread = [&](const Values& x, const Values& y) {
    return std::transform_reduce(
        x.begin(), x.end(), y.begin(), 0.0, std::plus(),
        [u = mean(x), v = mean(y)](double p, double q) { return (p - u) * (q - v); });
  };
  return spread(a, b) / std::sqrt(spread(a, a) * spread(b, b));
}

// Equal values share the mean of their ranks.
Values ranks_of(Values values) {
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
    return Values(values.size(), NAN);
  Values sorted = values;
  std::ranges::sort(sorted);
  for (double& value : values) {
    const auto equal = std::ranges::equal_range(sorted, value);
    value = static_cast<double>(equal.begin() - sorted.begin()) +
            0.5 * static_cast<double>(equal.size());
  }
  return values;
}

// With several outputs, the means over them.
Figures correlations(std::span<const Outcome> all, size_t outputs) {
  Figures figures;
  for (size_t i = 0; i < outputs; ++i) {
    Values scores, targets;
    for (const Outcome& outcome : all) {
      scores.push_back(outcome.scores[i]);
      targets.push_back(outcome.targets[i]);
    }
    figures["pearson"] += correlation(scores, targets) / static_cast<double>(outputs);
    figures["spearman"] +=
        correlation(ranks_of(scores), ranks_of(targets)) / static_cast<double>(outputs);
  }
  return figures;
}

// The macro F1 is over the classes that are true or predicted at least once.
Figures agreement(std::span<const Outcome> all, Problem problem, size_t classes) {
  Values hits(classes), mentions(classes);
  double right = 0;
  for (const Outcome& outcome : all) {
    const Values predicted = prediction_of(problem, outcome.scores);
    right += predicted == outcome.targets ? 1 : 0;
    for (size_t i = 0; i < classes; ++i) {
      hits[i] += predicted[i] * outcome.targets[i];
      mentions[i] += predicted[i] + outcome.targets[i];
    }
  }
  double sum = 0;
  for (size_t i = 0; i < classes; ++i) sum += mentions[i] > 0 ? 2 * hits[i] / mentions[i] : 0;
  const auto mentioned =
      static_cast<double>(std::ssize(mentions) - std::ranges::count(mentions, 0));
  return {{"accuracy", right / static_cast<double>(all.size())}, {"f1", sum / mentioned}};
}

class ClassCriterion final : public Criterion {
 public:
  explicit ClassCriterion(const Classes& classes)
      : problem_(classes.problem), outputs_(classes.names.size()) {}

  double loss(const Outcome& outcome, double /*baseline*/,
              std::span<double> slopes) const override {
    const double top = std::ranges::max(outcome.scores);
    double total = 0;
    for (const double score : outcome.scores) total += std::exp(score - top);
    const double share = 1 / static_cast<double>(outputs_);
    double sum = 0;
    for (size_t i = 0; i < outputs_; ++i) {
      const double score = outcome.scores[i];
      const double target = outcome.targets[i];
      if (problem_ == Problem::kSingle) {
        sum += target * (std::log(total) + top - score);
        slopes[i] = std::exp(score - top) / total - target;
      } else if (problem_ == Problem::kMultiple) {
        sum += share *
               (std::max(score, 0.0) + std::log1p(std::exp(-std::abs(score))) - target * score);
        slopes[i] = share * (1 / (1 + std::exp(-score)) - target);
      } else {
        sum += share * (score - target) * (score - target);
        slopes[i] = share * 2 * (score - target);
      }
    }
    return sum;
  }

  [[nodiscard]] Figures figures(std::span<const Outcome> all) const override {
    return problem_ == Problem::kRegression ? correlations(all, outputs_)
                                            : agreement(all, problem_, outputs_);
  }

 private:
  Problem problem_;
  size_t outputs_;
};

}  // namespace

Values prediction_of(Problem problem, Values logits) {
  if (problem == Problem::kRegression) return logits;
  const auto likeliest = std::ranges::max_element(logits);
  for (auto at = logits.begin(); at != logits.end(); ++at)
    *at = (problem == Problem::kSingle ? at == likeliest : *at > 0) ? 1 : 0;
  return logits;
}

int64_t pooled_position(const Model& model, std::span<const int32_t> tokens) {
  int64_t position =
      model.family.architecture == Architecture::kEncoder ? 0 : std::ssize(tokens) - 1;
  while (position > 0 && tokens[position] == model.classifier.value().padding) --position;
  return position;
}

Objective class_objective(const Model& model, const Classes& of_data) {
  const Classes& classes = model.classifier.value().classes;
  const auto label = [&model, &classes, of_data, places = of_data.places_in(classes).value()](
                         const Example& example, uint64_t /*key*/) {
    Labelled result{.tokens = example.tokens,
                    .labels = {{pooled_position(model, example.tokens)}},
                    .groups = 1,
                    .targets = Values(classes.names.size())};
    for (const uint8_t flag : example.is_target)
      result.types.push_back(flag >= kSecondFlag ? 1 : 0);
    for (size_t i = 0; const double target : of_data.targets_of(example.label))
      result.targets[places[i++]] = target;
    return result;
  };
  return {label, std::make_shared<ClassCriterion>(classes)};
}

}  // namespace riata
