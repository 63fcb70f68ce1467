#include "cluster/hang_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace riata {
namespace {

constexpr size_t kMostRanksNamed = 8;

// Ranks by what is said of them.
using Groups = std::map<std::string, std::vector<std::string>>;

void add_lines(std::string& report, const Groups& groups) {
  for (const auto& [state, ranks] : groups) {
    const size_t named = std::min(ranks.size(), kMostRanksNamed);
    report += fmt::format(
        "\n  {}{}: {}", fmt::join(std::span(ranks).first(named), ", "),
        named < ranks.size() ? fmt::format(" and {} more", ranks.size() - named) : std::string(),
        state);
  }
}

}  // namespace

std::optional<std::string> describe_hang(std::span<const RankStatus> ranks, double timeout) {
  Groups culprits;
  Groups waiters;
  bool moving = false;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const std::string name = fmt::format("rank {} on {}", rank, ranks[rank].host);
    if (!ranks[rank].threads) {
      culprits["doesn't answer, so it is dead, stopped or cut off"].push_back(name);
      continue;
    }
    for (const ThreadStatus& thread : *ranks[rank].threads) {
      moving = moving || thread.idle_seconds < timeout;
      if (!thread.awaited.empty()) {
        waiters[fmt::format("waiting for {}, in {}", thread.awaited, thread.activity)].push_back(
            name);
      } else if (thread.idle_seconds >= timeout) {
        culprits["stuck in " + thread.activity].push_back(name);
      }
    }
  }
  if (culprits.empty() && moving) return std::nullopt;

  std::string report = fmt::format("the job has made no progress for {:g} s:", timeout);
  add_lines(report, culprits);
  add_lines(report, waiters);
  return report +
         "\nThe same command resumes from the newest checkpoint. If the work is only slow, "
         "raise --hang-timeout";
}

}  // namespace riata
