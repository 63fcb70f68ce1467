#include "engine/visits.h"

#include <set>

namespace riata {
namespace {

using enum Op;

class Lister {
 public:
  Lister(const Placement& placement, size_t first_unit)
      : place_(placement), first_unit_(first_unit) {}

  Visits visits;

  // This stage's part of the schedule, for the micro-batches from `first` to `end`.
  void add_passes(Keep keep, int first, int end) {
    pipeline_ = place_.layout.pipeline(end - first, keep == Keep::kTape);
    keep_ = keep;
    for (auto [task, is_end] : schedule(pipeline_)) {
      task.micro_batch += first;
      if (is_end) {
        pass_on(task);
      } else if (is_here(task.chunk)) {
        add_task(task);
      }
    }
  }

 private:
  [[nodiscard]] bool is_here(int chunk) const { return chunk % pipeline_.stages == place_.stage; }
  [[nodiscard]] size_t start_of(int chunk) const {
    return std::max(place_.first_unit(chunk), first_unit_);
  }
  [[nodiscard]] Instruction on_batch(Op op, int micro_batch) const {
    return {.op = op,
            .micro_batch = micro_batch,
            .keep = keep_ == Keep::kRouting ? keep_ : Keep::kNothing};
  }
  [[nodiscard]] Instruction message(Op op, const StageTask& task, int other_chunk,
                                    int own_chunk) const {
    return {.op = op,
            .subject = start_of(std::max(own_chunk, other_chunk)),
            .micro_batch = task.micro_batch,
            .keep = keep_,
            .peer = other_chunk % pipeline_.stages,
            .is_gradient = task.kind != StageTask::Kind::kForward};
  }

  void load(int micro_batch, Program& program) {
    if (loaded_.insert(micro_batch).second) program.push_back(on_batch(kLoad, micro_batch));
  }

  // The first blocks of a chunk are the ones to recompute, as the others' memory is free by their
  // turn. Each chunk has its share.
  [[nodiscard]] std::vector<Keep> keeps_of(int chunk) const {
    const std::span units = std::span(units_).first(start_of(chunk + 1)).subspan(start_of(chunk));
    const int64_t blocks =
        std::ranges::count_if(units, [](const Unit& unit) { return unit.block != nullptr; });
    int64_t recomputed =
        keep_ == Keep::kTape ? divide_up(blocks * place_.layout.recompute, blocks_) : 0;
    const Keep input = place_.layout.offloads_inputs ? Keep::kHostInput : Keep::kInput;
    std::vector<Keep> keeps;
    for (const Unit& unit : units) keeps.push_back(unit.block && recomputed-- > 0 ? input : keep_);
    return keeps;
  }

  void add(Visit visit) {
    visit.before = std::exchange(visits.after, {});
    visits.list.push_back(std::move(visit));
  }

  // The loss goes both ways at once, so that its logits never outlive a chunk.
  void add_task(const StageTask& task) {
    const auto [kind, micro_batch, chunk] = task;
    load(micro_batch, visits.after);
    const int source = chunk + (kind == StageTask::Kind::kForward ? -1 : 1);
    if (kind != StageTask::Kind::kWeightGrads && source >= 0 && source < pipeline_.chunks)
      visits.after.push_back(message(kTake, task, source, chunk));
    running_ = visits.list.size();
    const size_t start = start_of(chunk);
    const size_t end = std::min(start_of(chunk + 1), units_.size() - 1);
    const std::vector<Keep> keeps = keeps_of(chunk);
    if (kind == StageTask::Kind::kForward) {
      for (size_t unit = start; unit < end; ++unit)
        add({unit, micro_batch, keeps[unit - start], true});
      if (chunk + 1 < pipeline_.chunks || keep_ == Keep::kRouting) return;
      if (pipeline_.backward && pipeline_.stages == 1 && micro_batch == 0 &&
          place_.model.balancing > 0)
        visits.after.push_back({kBalance});
      return add({end, micro_batch, keep_, true, pipeline_.backward, pipeline_.backward});
    }
    const bool backward = kind == StageTask::Kind::kBackward;
    for (size_t unit = end; unit-- > start;) {
      // An input comes back from the host during the unit before its own.
      for (const size_t ahead : {unit + 1 == end ? unit : end, unit > start ? unit - 1 : end}) {
        if (backward && ahead < end && keeps[ahead - start] == Keep::kHostInput)
          visits.after.push_back({.op = kFetchInput,
                                  .subject = ahead,
                                  .micro_batch = micro_batch,
                                  .keep = Keep::kHostInput});
      }
      add({unit, micro_batch, keeps[unit - start], false, backward, backward != pipeline_.defers});
    }
  }

  void pass_on(const StageTask& task) {
    const auto [kind, micro_batch, chunk] = task;
    const int target = chunk + (kind == StageTask::Kind::kForward ? 1 : -1);
    const bool is_sent =
        kind != StageTask::Kind::kWeightGrads && target >= 0 && target < pipeline_.chunks;
    if (is_sent && is_here(target)) {
      // Asking before the task under way lets the message arrive during it. But on a GPU, that
      // task's own transfers would queue behind it.
      const bool is_early = running_ < visits.list.size() && place_.layout.keeps_links_free();
      Program& program = is_early ? visits.list[running_].before : visits.after;
      load(micro_batch, program);
      program.push_back(message(kReceive, task, chunk, target));
    }
    if (!is_here(chunk)) return;
    running_ = kNone;
    if (is_sent) visits.after.push_back(message(kSend, task, target, chunk));
    const StageTask::Kind last =
        pipeline_.defers ? StageTask::Kind::kWeightGrads : StageTask::Kind::kBackward;
    if (pipeline_.backward ? kind == last && chunk < pipeline_.stages
                           : chunk + pipeline_.stages >= pipeline_.chunks) {
      visits.after.push_back(on_batch(kUnload, micro_batch));
      loaded_.erase(micro_batch);
    }
  }

  static constexpr size_t kNone = -1;

  const Placement& place_;
  const std::vector<Unit>& units_ = place_.model.units;
  int64_t blocks_ = place_.model.blocks();
  size_t first_unit_;
  Pipeline pipeline_;
  Keep keep_ = Keep::kNothing;
  size_t running_ = kNone;  // the first visit of the task under way
  std::set<int> loaded_;
};

}  // namespace

Visits list_visits(const Placement& placement, bool backward, int micro_batches,
                   size_t first_unit) {
  Lister lister(placement, first_unit);
  // No backward pass can start until the routing of every micro-batch is known. Without a pipeline,
  // the first one's own forward pass comes in time.
  if (backward && placement.model.balancing > 0) {
    const bool is_piped = placement.layout.stages > 1;
    lister.add_passes(Keep::kRouting, is_piped ? 0 : 1, micro_batches);
    if (is_piped) lister.visits.after.push_back({kBalance});
  }
  lister.add_passes(backward ? Keep::kTape : Keep::kNothing, 0, micro_batches);
  return std::move(lister.visits);
}

}  // namespace riata
