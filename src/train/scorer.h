#pragma once

#include "base/clock.h"
#include "engine/engine.h"
#include "train/loader.h"
#include "train/options.h"
#include "train/reference.h"

namespace riata {

// Takes examples through the model for a step's gradients, an evaluation, or the reference's
// scores. Every call that isn't const is collective.
class Scorer {
 public:
  Scorer(const TrainOptions& options, const World& world, const Dataset& dataset,
         const Objective& objective, Engine& engine, const Layout& layout, const RunState& run);

  [[nodiscard]] int64_t steps_per_epoch() const { return sampler_.steps_per_epoch(); }
  // Those that an evaluation gives.
  [[nodiscard]] std::vector<std::string> figure_names() const;

  // While it does, call the second with the weights that the run starts from.
  [[nodiscard]] bool lacks_reference() const {
    return !unscored_[0].empty() || !unscored_[1].empty();
  }
  void score_more_of_reference();

  struct Step {
    Share share;
    Engine::Totals totals;
    Figures figures;  // with the loss, but for any balancing loss
  };
  Step compute_gradients(int64_t step, double loss_scale);

  // Of a mixture, also each source's loss, as NAME_loss. Nothing if no example has a label.
  Figures evaluate();

 private:
  // Without dropout.
  std::vector<Outcome> score(Split split, std::span<const int64_t> examples, Sides sides,
                             bool with_reference = true);
  void add_reference(Split split, Judging& judging) const;
  [[nodiscard]] std::vector<Outcome> gather(const Share& share) const;
  [[nodiscard]] size_t at_once() const;

  const World& world_;
  const Dataset& dataset_;
  const Criterion* criterion_;  // null where the loss is a sum over labels
  Engine& engine_;
  Sampler sampler_;
  std::vector<int64_t> held_out_;
  std::optional<Reference> reference_;
  std::array<std::vector<int64_t>, 2> unscored_;
  Clock::time_point last_report_;
  Loader loader_;
};

}  // namespace riata
