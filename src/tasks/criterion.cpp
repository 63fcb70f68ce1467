#include "tasks/criterion.h"

#include <algorithm>

namespace riata {

Figures Criterion::summarize(std::span<const Outcome> all, std::optional<double> of_step) const {
  const double shared = of_step ? *of_step : baseline(all);
  double sum = 0;
  for (const Outcome& outcome : all) {
    std::vector<double> slopes(outcome.scores.size());
    sum += loss(outcome, shared, slopes);
  }
  Figures result = figures(all);
  result["loss"] = sum / static_cast<double>(all.size());
  if (baseline_kind == Baseline::kMismatches) result["kl"] = shared;
  return result;
}

std::vector<Outcome> gather_outcomes(std::span<const Outcome> own, const World& world) {
  std::vector<double> flat;
  for (const auto& [example, scores, targets, reference] : own) {
    flat.insert(flat.end(), {static_cast<double>(example), reference[0], reference[1]});
    for (const std::vector<double>* list : {&scores, &targets}) {
      flat.push_back(static_cast<double>(list->size()));
      flat.insert(flat.end(), list->begin(), list->end());
    }
  }
  std::vector<Outcome> all;
  for (const std::string& bytes : world.all_gather(
           std::string(reinterpret_cast<const char*>(flat.data()), flat.size() * sizeof(double)))) {
    flat.resize(bytes.size() / sizeof(double));
    bytes.copy(reinterpret_cast<char*>(flat.data()), bytes.size());
    for (auto at = flat.begin(); at != flat.end();) {
      Outcome& outcome = all.emplace_back(
          Outcome{.example = static_cast<int64_t>(at[0]), .reference = {at[1], at[2]}});
      at += 3;
      for (std::vector<double>* list : {&outcome.scores, &outcome.targets}) {
        list->assign(at + 1, at + 1 + static_cast<ptrdiff_t>(*at));
        at += 1 + std::ssize(*list);
      }
    }
  }
  std::ranges::stable_sort(all, {}, &Outcome::example);
  return all;
}

}  // namespace riata
