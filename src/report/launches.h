// launches.json: each start of riata-train that a run has had, and where its ranks' time went.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "cluster/timeline.h"

namespace riata {

struct RankTime {
  std::string host;
  int64_t tokens = 0;  // that it has trained on
  WorkSeconds seconds{};
};

struct Launch {
  static constexpr std::string_view kFinished = "finished";

  int64_t started = 0;  // in Unix time
  int64_t updated = 0;
  std::string job;        // Slurm's id, if any
  int64_t from_step = 0;  // the steps that were done before it
  int64_t step = 0;       // and when it was last updated
  int64_t total_steps = 0;
  std::string layout;
  std::string outcome;  // empty if it still runs, failed or was killed
  std::vector<RankTime> ranks;
};

// Oldest first. A run doesn't depend on this file, so a damaged one gives a warning and nothing.
std::vector<Launch> read_launches(const fs::path& run_dir);
void write_launches(const fs::path& run_dir, const std::vector<Launch>& launches);

}  // namespace riata
