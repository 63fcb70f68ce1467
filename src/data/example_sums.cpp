#include "data/example_sums.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace riata {

using Entry = std::array<uint64_t, 2>;

void ExampleSums::close(Split split) {
  const Entry entry{static_cast<uint64_t>(split), std::exchange(open_, 0)};
  file_.append<uint64_t>(entry);
  ++count_;
}

void ExampleSums::join_ranks(const World& world) {
  const std::vector<int64_t> open = world.all_gather(static_cast<int64_t>(std::exchange(open_, 0)));
  const std::vector<int64_t> closed = world.all_gather(count_ - first_of_spool_);
  for (int rank = world.rank() - 1; rank >= 0 && count_ > first_of_spool_; --rank) {
    from_lower_ranks_[first_of_spool_] += static_cast<uint64_t>(open[rank]);
    if (closed[rank] > 0) break;
  }
  first_of_spool_ = count_;
}

void ExampleSums::for_each(const std::function<void(Split, uint64_t)>& use) {
  file_.rewind();
  for (int64_t i = 0; i < count_; ++i) {
    Entry entry{};
    file_.read<uint64_t>(entry);
    const auto more = from_lower_ranks_.find(i);
    use(static_cast<Split>(entry[0]),
        entry[1] + (more == from_lower_ranks_.end() ? 0 : more->second));
  }
}

int64_t ExampleSums::count_held_out_in_training(const World& world) {
  // More would cost every rank memory, and say little more.
  constexpr size_t kMostCompared = size_t{4} << 20;
  std::string own;
  world.together([&] {
    for_each([&](Split split, uint64_t sum) {
      if (split == Split::kEval && own.size() < sizeof sum * kMostCompared / world.size()) {
        own.append(reinterpret_cast<const char*>(&sum), sizeof sum);
      }
    });
  });
  std::vector<uint64_t> held_out;
  for (const std::string& sums : world.all_gather(own)) {
    for (size_t at = 0; at < sums.size(); at += sizeof(uint64_t)) {
      std::memcpy(&held_out.emplace_back(), &sums[at], sizeof(uint64_t));
    }
  }
  if (held_out.empty()) return 0;
  std::ranges::sort(held_out);
  // Marked at the first of each run of equal sums.
  std::vector<int64_t> found(held_out.size());
  world.together([&] {
    for_each([&](Split split, uint64_t sum) {
      if (split != Split::kTrain) return;
      const auto twins = std::ranges::equal_range(held_out, sum);
      if (!twins.empty()) found[twins.begin() - held_out.begin()] = 1;
    });
  });
  world.sum(found);
  int64_t count = 0;
  for (size_t i = 0, first = 0; i < held_out.size(); ++i) {
    if (held_out[i] != held_out[first]) first = i;
    count += found[first] > 0 ? 1 : 0;
  }
  return count;
}

}  // namespace riata
