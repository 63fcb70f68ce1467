#include "engine/schedule.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <map>

#include "base/numbers.h"

namespace riata {
namespace {

// Slices start on a cache line in any type.
constexpr int64_t kSliceAlignment = 64;

bool holds(const std::vector<size_t>& buffers, size_t buffer) {
  return std::ranges::find(buffers, buffer) != buffers.end();
}

// A buffer stays whole if the forward pass reads it again, as it does a tied matrix, or if it would
// be prefetched again at once, as the last block's would.
bool stays_whole(const std::vector<Visit>& visits, size_t now, size_t buffer, size_t depth) {
  for (size_t later = now + 1; later < visits.size(); ++later) {
    if (holds(visits[later].reads, buffer))
      return visits[later].forward || later <= now + 1 + depth;
  }
  return false;
}

bool is_written_later(const std::vector<Visit>& visits, size_t now, size_t buffer) {
  return std::any_of(visits.begin() + static_cast<std::ptrdiff_t>(now) + 1, visits.end(),
                     [&](const Visit& later) { return holds(later.writes, buffer); });
}

}  // namespace

BufferPlan plan_buffers(const Model& model) {
  std::map<const Weight*, std::vector<size_t>> users;
  for (size_t unit = 0; unit < model.units.size(); ++unit) {
    for (const Weight* weight : model.units[unit].weights) users[weight].push_back(unit);
  }
  BufferPlan plan;
  plan.of_unit.resize(model.units.size());
  std::map<std::pair<std::vector<size_t>, bool>, size_t> buffer_for;
  for (const auto& weight : model.weights) {
    const auto [entry, is_new] =
        buffer_for.emplace(std::pair(users[weight.get()], weight->trained), plan.members.size());
    if (is_new) {
      plan.members.emplace_back();
      for (const size_t unit : users[weight.get()]) plan.of_unit[unit].push_back(entry->second);
    }
    plan.members[entry->second].push_back(weight.get());
  }
  return plan;
}

int64_t padded_size(const std::vector<Weight*>& members, int ranks) {
  int64_t used = 0;
  for (const Weight* weight : members) used += c10::multiply_integers(weight->shape);
  return round_up(used, kSliceAlignment * ranks);
}

std::vector<Visit> plan_visits(const Model& model, const BufferPlan& buffers, bool backward,
                               const Layout& layout) {
  std::vector<Visit> visits;
  int64_t recomputed_blocks = layout.recompute;
  const size_t last = model.units.size() - 1;
  for (size_t unit = 0; unit <= last; ++unit) {
    // The loss unit goes both ways in one visit, so that its logits never outlive a chunk.
    visits.push_back({unit, true, backward && unit == last, buffers.of_unit[unit]});
    visits.back().recomputed =
        backward && model.units[unit].block != nullptr && recomputed_blocks-- > 0;
  }
  for (size_t unit = last; backward && unit-- > 0;) {
    visits.push_back({.unit = unit, .backward = true, .recomputed = visits[unit].recomputed});
    if (model.units[unit].backward_reads_weights) visits.back().reads = buffers.of_unit[unit];
  }
  for (Visit& visit : visits) {
    for (const size_t buffer : buffers.of_unit[visit.unit]) {
      if (visit.backward && buffers.members[buffer].front()->trained)
        visit.writes.push_back(buffer);
    }
  }
  for (size_t now = 0; now < visits.size(); ++now) {
    Visit& visit = visits[now];
    for (const size_t buffer : visit.reads) {
      if (!stays_whole(visits, now, buffer, layout.prefetch)) visit.releases.push_back(buffer);
    }
    for (const size_t buffer : visit.writes) {
      if (!is_written_later(visits, now, buffer)) visit.reduces.push_back(buffer);
    }
  }
  return visits;
}

std::vector<size_t> reads_ahead(std::span<const Visit> visits, const Visit& visit, int depth,
                                bool last_micro_batch) {
  const auto now = static_cast<size_t>(&visit - visits.data());
  const size_t end = std::min(now + 1 + depth, (last_micro_batch ? 1 : 2) * visits.size());
  std::vector<size_t> buffers;
  for (size_t next = now; next < end; ++next) {
    const std::vector<size_t>& reads = visits[next % visits.size()].reads;
    buffers.insert(buffers.end(), reads.begin(), reads.end());
  }
  return buffers;
}

}  // namespace riata
