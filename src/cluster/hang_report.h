#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cluster/progress.h"

namespace riata {

struct RankStatus {
  std::string host;
  std::optional<std::vector<ThreadStatus>> threads;  // none if the rank didn't answer
};

// Names the ranks that hold the job up, and what the others wait for. Returns nothing if the job
// is only slow: every rank answered, none is stuck, and one has moved within `timeout` seconds.
std::optional<std::string> describe_hang(std::span<const RankStatus> ranks, double timeout);

}  // namespace riata
