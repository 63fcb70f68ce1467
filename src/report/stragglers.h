#pragma once

#include <set>
#include <string>
#include <vector>

#include "report/launches.h"

namespace riata {

// Finds the ranks that keep the others waiting. A rank that only has more tokens isn't one.
class Stragglers {
 public:
  // For the ranks from `first` to `end`, which have like work.
  explicit Stragglers(size_t first = 0, size_t end = SIZE_MAX) : first_(first), end_(end) {}

  // Takes all ranks' totals so far, and returns a warning for each rank that is newly found out.
  // The first call only sets the start, so that warming up isn't judged.
  std::vector<std::string> update(const std::vector<RankTime>& ranks);

 private:
  size_t first_, end_;
  std::vector<RankTime> window_start_;
  std::set<size_t> suspected_;  // in the window before
  std::set<size_t> named_;
};

}  // namespace riata
