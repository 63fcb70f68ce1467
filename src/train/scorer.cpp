#include "train/scorer.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "cluster/progress.h"
#include "model/layers.h"
#include "tasks/held_out.h"

namespace riata {
namespace {

constexpr size_t kExamplesAtOnce = 256;          // for each rank
constexpr size_t kReferenceExamplesAtOnce = 32;  // which is what a kill may lose
constexpr double kSecondsBetweenReports = 30;

// Calls `use` with each run of at most `most` examples that `key` gives one value.
template <typename Key, typename Use>
void in_runs(std::span<const int64_t> examples, size_t most, const Key& key, const Use& use) {
  while (!examples.empty()) {
    size_t size = 1;
    while (size < std::min(most, examples.size()) && key(examples[size]) == key(examples[0]))
      ++size;
    use(examples.first(size));
    examples = examples.subspan(size);
  }
}

}  // namespace

Scorer::Scorer(const TrainOptions& options, const World& world, const Dataset& dataset,
               const Objective& objective, Engine& engine, const Layout& layout,
               const RunState& run)
    : world_(world),
      dataset_(dataset),
      criterion_(objective.criterion.get()),
      engine_(engine),
      sampler_(dataset, run.batch_size, options.seed),
      held_out_(dataset.held_out(options.data.held_out_count(dataset.size(Split::kEval)))),
      loader_(dataset, objective, sampler_, layout, engine.mesh(), attention_length(engine.model()),
              world) {
  if (criterion_ == nullptr || !criterion_->needs_reference) return;
  const Reference& reference = reference_.emplace(options.run_dir(), run.settings, world);
  // A short run doesn't meet every example.
  std::vector<bool> is_met(dataset.size(Split::kTrain));
  for (int64_t step = 1, left = std::ssize(is_met); step <= run.total_steps && left > 0; ++step) {
    for (const int64_t example : sampler_.examples_of(step)) {
      if (is_met[example]) continue;
      is_met[example] = true;
      --left;
      if (!reference.has(Split::kTrain, example)) unscored_[0].push_back(example);
    }
  }
  std::ranges::copy_if(held_out_, std::back_inserter(unscored_[1]),
                       [&](int64_t example) { return !reference.has(Split::kEval, example); });
}

size_t Scorer::at_once() const { return kExamplesAtOnce * world_.size(); }

std::vector<std::string> Scorer::figure_names() const {
  std::vector<std::string> names;
  for (const auto& [name, value] :
       criterion_ != nullptr ? criterion_->summarize({}) : Figures{{"loss", 0}})
    names.push_back(name);
  std::set<std::string> of_sources;
  for (size_t i = 0; !dataset_.info().sources.empty() && i < held_out_.size(); ++i)
    of_sources.insert(dataset_.source_of(held_out_[i]) + "_loss");
  names.insert(names.end(), of_sources.begin(), of_sources.end());
  return names;
}

void Scorer::score_more_of_reference() {
  const Activity activity("the reference's log-probabilities");
  if (seconds_since(last_report_) >= kSecondsBetweenReports) {
    log::info("scoring the reference: {} examples left",
              log::count(std::ssize(unscored_[0]) + std::ssize(unscored_[1])));
    last_report_ = Clock::now();
  }
  const Split split = unscored_[0].empty() ? Split::kEval : Split::kTrain;
  std::vector<int64_t>& left = unscored_.at(static_cast<size_t>(split));
  const size_t count = std::min(left.size(), kReferenceExamplesAtOnce * world_.size());
  reference_.value().add(
      split, score(split, std::span(left).last(count), Sides::kBoth, /*with_reference=*/false));
  left.resize(left.size() - count);
}

void Scorer::add_reference(Split split, Judging& judging) const {
  if (!reference_) return;
  for (Outcome& outcome : judging.outcomes)
    outcome.reference = reference_->at(split, outcome.example);
}

std::vector<Outcome> Scorer::gather(const Share& share) const {
  return gather_outcomes(share.counts ? share.judging->outcomes : std::span<const Outcome>(),
                         world_);
}

std::vector<Outcome> Scorer::score(Split split, std::span<const int64_t> examples, Sides sides,
                                   bool with_reference) {
  const Share share = loader_.for_scoring(split, examples, sides);
  if (with_reference) add_reference(split, *share.judging);
  engine_.compute_loss(share.micro_batches);
  return gather(share);
}

Scorer::Step Scorer::compute_gradients(int64_t step, double loss_scale) {
  Step result;
  {
    const Span span(Work::kData, "data");
    result.share = loader_.training_step(step);
  }
  Judging& judging = *result.share.judging;
  // Dividing by the labels of the whole step makes the update the same for every split.
  const double labels = std::max(static_cast<double>(world_.sum(result.share.labels)), 1.0);
  if (criterion_ != nullptr && criterion_->baseline_kind != Criterion::Baseline::kNone) {
    judging.baseline = criterion_->baseline(
        criterion_->baseline_kind == Criterion::Baseline::kTargets
            ? gather(result.share)
            : score(Split::kTrain, sampler_.examples_of(step), Sides::kMismatched));
  }
  add_reference(Split::kTrain, judging);
  result.totals = engine_.compute_gradients(result.share.micro_batches, labels, loss_scale);
  result.figures = criterion_ != nullptr
                       ? criterion_->summarize(gather(result.share), judging.baseline)
                       : Figures{{"loss", result.totals.loss / labels}};
  return result;
}

Figures Scorer::evaluate() {
  const auto source_of = [&](int64_t example) { return dataset_.source_of(example); };
  HeldOutTally tally(dataset_);
  in_runs(held_out_, at_once(), source_of, [&](std::span<const int64_t> examples) {
    if (criterion_ != nullptr) return tally.add(score(Split::kEval, examples, Sides::kBoth));
    const Share share = loader_.for_scoring(Split::kEval, examples, Sides::kBoth);
    const double loss = engine_.compute_loss(share.micro_batches);
    tally.add(examples.front(), loss, world_.sum(share.labels));
  });
  return tally.figures(criterion_);
}

}  // namespace riata
