#include "data/sampler.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>

#include "base/numbers.h"
#include "base/random.h"

namespace riata {
namespace {

// Bins with their loads, the lightest on top.
using Load = std::pair<int64_t, size_t>;
using Lightest = std::priority_queue<Load, std::vector<Load>, std::greater<>>;

Lightest empty_bins(size_t count) {
  Lightest lightest;
  for (size_t bin = 0; bin < count; ++bin) lightest.emplace(0, bin);
  return lightest;
}

// Gives each item, longest first, to the rank with least work. No rank gets more tokens than an
// even share of the items would have at the longest's length, which the memory estimate relies on.
std::vector<MicroBatch> share_out(const MicroBatch& items, std::span<const int64_t> lengths,
                                  size_t ranks, std::optional<int64_t> attention_length) {
  std::vector<MicroBatch> shares(ranks);
  std::vector<int64_t> tokens(ranks);
  Lightest lightest = empty_bins(ranks);
  for (const size_t item : items) {
    const int64_t most = static_cast<int64_t>(divide_up(items.size(), ranks)) * lengths[items[0]];
    const int64_t length = lengths[item];
    // A full rank has its even share of the items, so some other is always left.
    while (tokens[lightest.top().second] + length > most) lightest.pop();
    const auto [work, rank] = lightest.top();
    lightest.pop();
    lightest.emplace(work + length + (attention_length ? length * length / *attention_length : 0),
                     rank);
    shares[rank].push_back(item);
    tokens[rank] += length;
  }
  return shares;
}

// Gives each item, longest first, to the lightest bin, or to a new one if it doesn't fit there.
std::vector<MicroBatch> fill_bins(const MicroBatch& items, std::span<const int64_t> lengths,
                                  size_t count, int64_t capacity) {
  std::vector<MicroBatch> bins(count);
  Lightest lightest = empty_bins(count);
  for (const size_t item : items) {
    auto [load, bin] = lightest.top();
    if (load > 0 && load + lengths[item] > capacity) {
      load = 0;
      bin = bins.size();
      bins.emplace_back();
    } else {
      lightest.pop();
    }
    bins[bin].push_back(item);
    lightest.emplace(load + lengths[item], bin);
  }
  return bins;
}

}  // namespace

// A source goes through shuffles of its own, at its own pace, so none of its examples comes again
// before all have come.
int64_t Sampler::example_at(int64_t epoch, int64_t draw) const {
  int64_t first = 0;
  for (const SourceInfo& source : sources_) {
    if (draw < source.drawn) {
      const int64_t count = epoch * source.drawn + draw;
      const uint64_t order = random_key(seed_, first, count / source.examples);
      return first +
             static_cast<int64_t>(shuffled(count % source.examples, source.examples, order));
    }
    draw -= source.drawn;
    first += source.examples;
  }
  return draw;
}

std::vector<int64_t> Sampler::examples_of(int64_t step) const {
  const int64_t epoch = (step - 1) / steps_per_epoch();
  const uint64_t order = random_key(seed_, epoch);
  const int64_t first = (step - 1) % steps_per_epoch() * batch_size_;
  std::vector<int64_t> chosen;
  for (int64_t place = first; place < std::min(first + batch_size_, examples_); ++place) {
    chosen.push_back(example_at(epoch, static_cast<int64_t>(shuffled(place, examples_, order))));
  }
  return chosen;
}

std::vector<std::vector<MicroBatch>> split_batch(std::span<const int64_t> lengths, int ranks,
                                                 int64_t max_tokens,
                                                 std::optional<int64_t> attention_length) {
  MicroBatch all(lengths.size());
  std::iota(all.begin(), all.end(), 0);
  std::ranges::stable_sort(all, std::greater(), [&](size_t item) { return lengths[item]; });

  std::vector<std::vector<MicroBatch>> split;
  size_t most = 1;
  for (const MicroBatch& share : share_out(all, lengths, ranks, attention_length)) {
    int64_t tokens = 0;
    for (const size_t item : share) tokens += std::min(lengths[item], max_tokens);
    const int64_t fewest = std::max<int64_t>((tokens + max_tokens - 1) / max_tokens, 1);
    split.push_back(fill_bins(share, lengths, fewest, max_tokens));
    most = std::max(most, split.back().size());
  }
  for (auto& micro_batches : split) micro_batches.resize(most);
  return split;
}

}  // namespace riata
