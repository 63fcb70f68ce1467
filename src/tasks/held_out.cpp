#include "tasks/held_out.h"

namespace riata {

std::vector<HeldOutTally::Sum*> HeldOutTally::sums_of(int64_t example) {
  if (dataset_->info().sources.empty()) return {&all_};
  return {&all_, &by_source_[dataset_->source_of(example)]};
}

void HeldOutTally::add(int64_t first_example, double loss, int64_t labels) {
  for (Sum* sum : sums_of(first_example)) {
    sum->loss += loss;
    sum->labels += static_cast<double>(labels);
  }
}

void HeldOutTally::add(std::span<const Outcome> outcomes) {
  for (const Outcome& outcome : outcomes) {
    for (Sum* sum : sums_of(outcome.example)) sum->outcomes.push_back(outcome);
  }
}

Figures HeldOutTally::figures(const Criterion* criterion) const {
  if (all_.labels == 0 && all_.outcomes.empty()) return {};
  const auto of = [&](const Sum& sum) {
    return criterion != nullptr
               ? criterion->summarize(sum.outcomes, criterion->baseline(all_.outcomes))
               : Figures{{"loss", sum.loss / sum.labels}};
  };
  Figures result = of(all_);
  for (const auto& [name, sum] : by_source_) result[name + "_loss"] = of(sum).at("loss");
  return result;
}

}  // namespace riata
