#include "report/stragglers.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

namespace riata {
namespace {

constexpr double kShortestWindowSeconds = 5;
constexpr double kTolerance = 1.25;

struct Load {
  size_t rank;
  double seconds;
  double tokens;

  [[nodiscard]] double seconds_a_token() const { return seconds / tokens; }
};

// Saving is left out, since rank 0 has more of it to do.
double busy_seconds(const RankTime& rank) {
  double sum = 0;
  for (const Work work : {Work::kForward, Work::kBackward, Work::kUpdate, Work::kData}) {
    sum += rank.seconds.at(static_cast<size_t>(work));
  }
  return sum;
}

// The lower one of two middles, so that of two ranks the slow one is compared with the other.
template <typename Measure>
double median(std::vector<Load> loads, Measure measure) {
  const auto middle = loads.begin() + ((std::ssize(loads) - 1) / 2);
  std::ranges::nth_element(loads, middle, {}, measure);
  return std::invoke(measure, *middle);
}

}  // namespace

std::vector<std::string> Stragglers::update(const std::vector<RankTime>& ranks) {
  if (window_start_.empty()) window_start_ = ranks;
  std::vector<Load> loads;
  for (size_t i = first_; i < std::min(end_, ranks.size()); ++i) {
    const auto tokens = static_cast<double>(ranks[i].tokens - window_start_[i].tokens);
    if (tokens == 0) continue;
    loads.push_back({i, busy_seconds(ranks[i]) - busy_seconds(window_start_[i]), tokens});
  }
  const auto is_long = [](const Load& load) { return load.seconds >= kShortestWindowSeconds; };
  if (std::ranges::none_of(loads, is_long)) return {};
  window_start_ = ranks;

  const double usual = median(loads, &Load::seconds);
  const double usual_a_token = median(loads, &Load::seconds_a_token);
  std::set<size_t> suspected;
  std::vector<std::string> warnings;
  for (const Load& load : loads) {
    const double ratio = std::min(load.seconds / usual, load.seconds_a_token() / usual_a_token);
    if (ratio < kTolerance) continue;
    suspected.insert(load.rank);
    if (!suspected_.contains(load.rank) || !named_.insert(load.rank).second) continue;
    warnings.push_back(fmt::format(
        "rank {} on {} is straggling: its work takes {:.1f} times as long as is usual among the "
        "ranks, and the others wait. Look there for other processes, a throttled GPU or a slow "
        "disk, or avoid the node with sbatch --exclude",
        load.rank, ranks[load.rank].host, ratio));
  }
  suspected_ = std::move(suspected);
  return warnings;
}

}  // namespace riata
