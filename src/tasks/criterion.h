// The loss of a task that judges whole examples, from the few scores that the model gives each.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/world.h"

namespace riata {

struct Outcome {
  int64_t example = 0;
  std::vector<double> scores;         // a classifier's logits, or the log-probabilities of answers
  std::vector<double> targets;        // all else that its criterion needs
  std::array<double, 2> reference{};  // the first two scores, before training
};

// By name. One that the examples don't define isn't finite.
using Figures = std::map<std::string, double>;

class Criterion {
 public:
  // What its baseline needs of all the examples of a step.
  enum class Baseline : uint8_t { kNone, kTargets, kMismatches };

  explicit Criterion(bool with_reference = false, Baseline kind = Baseline::kNone)
      : needs_reference(with_reference), baseline_kind(kind) {}
  Criterion(const Criterion&) = delete;
  Criterion& operator=(const Criterion&) = delete;
  virtual ~Criterion() = default;

  // Also gives its derivative by each score. A step's loss is the mean over its examples.
  virtual double loss(const Outcome& outcome, double baseline, std::span<double> slopes) const = 0;
  [[nodiscard]] virtual double baseline(std::span<const Outcome> /*all*/) const { return 0; }
  [[nodiscard]] virtual Figures figures(std::span<const Outcome> all) const = 0;

  // Those, and the mean loss. Without a baseline, it is that of these examples.
  [[nodiscard]] Figures summarize(std::span<const Outcome> all,
                                  std::optional<double> of_step = {}) const;

  const bool needs_reference;
  const Baseline baseline_kind;
};

// What a rank's micro-batches share with their criterion. The loss unit fills in the scores.
struct Judging {
  std::vector<Outcome> outcomes;
  double baseline = 0;
};

// Collective. Every rank's, in the order of their examples.
std::vector<Outcome> gather_outcomes(std::span<const Outcome> own, const World& world);

}  // namespace riata
