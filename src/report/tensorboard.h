#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"

namespace riata {

using Scalars = std::vector<std::pair<std::string, double>>;  // by tag

// Writes a run's scalars as one TensorBoard event file in `folder`.
class EventFile {
 public:
  // Replaces the run's earlier file, but keeps its events up to the step that the run resumes
  // from, if it does.
  EventFile(const fs::path& folder, std::optional<int64_t> resumed_step);

  void add(int64_t step, const Scalars& scalars);

 private:
  File file_;
  uint64_t size_;
};

}  // namespace riata
