// The untrained model's scores, kept with the run in place of a second model.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "data/dataset.h"
#include "tasks/criterion.h"

namespace riata {

class Reference {
 public:
  // Collective. Takes up what reference.jsonl holds, as far as it is whole and of these settings.
  Reference(const fs::path& run_dir, const Settings& of_run, const World& world);

  [[nodiscard]] bool has(Split split, int64_t example) const { return of(split).contains(example); }
  [[nodiscard]] const std::array<double, 2>& at(Split split, int64_t example) const {
    return of(split).at(example);
  }
  // Collective, with the same outcomes on every rank.
  void add(Split split, std::span<const Outcome> outcomes);

 private:
  using Scores = std::unordered_map<int64_t, std::array<double, 2>>;

  [[nodiscard]] const Scores& of(Split split) const {
    return scores_.at(static_cast<size_t>(split));
  }
  bool take(const std::string& line);

  const World* world_;
  fs::path path_;
  std::string stamp_;
  std::array<Scores, 2> scores_;
  std::optional<File> file_;  // on rank 0, once it has added to it
  uint64_t size_ = 0;         // of the lines that hold
};

}  // namespace riata
