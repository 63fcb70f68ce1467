#include "engine/program.h"

#include <fmt/format.h>

#include <list>
#include <span>

#include "engine/visits.h"

namespace riata {
namespace {

using enum Op;
using enum Slot;

class Builder {
 public:
  explicit Builder(const Placement& placement) : place_(placement), buffers_(specs_.size()) {}

  Program program;

  void add_passes(bool backward, int micro_batches, size_t first_unit) {
    Visits visits = list_visits(place_, backward, micro_batches, first_unit);
    visits_ = std::move(visits.list);
    for (size_t now = 0; now < visits_.size(); ++now) {
      program.insert(program.end(), visits_[now].before.begin(), visits_[now].before.end());
      micro_batch_ = visits_[now].micro_batch;
      add_visit(now, micro_batch_ + 1 == micro_batches);
    }
    program.insert(program.end(), visits.after.begin(), visits.after.end());
    finish_sums();
    // Only now is no other message due between the two ends.
    sums_ = std::move(tied_sums_);
    finish_sums();
  }

  void add_update() {
    emit({kTotals});
    for (size_t buffer = 0; buffer < specs_.size(); ++buffer) {
      if (!specs_[buffer].role.trained || !place_.users_here(buffer)) continue;
      emit(on(kUpdate, buffer, place_.updated(), place_.summed()));
      publish(buffer);
    }
  }

  // What goes to the device isn't waited for, so it overlaps other updates and the next forward
  // pass.
  void publish(size_t buffer) {
    const Role& role = specs_[buffer].role;
    if (!place_.users_here(buffer)) return;
    if (role.trained && place_.updated() != kWeights)
      emit(on(kCopy, buffer, kWeights, kHostWeights));
    if (layout_.shards_weights() || place_.mesh.size(role.split) == 1) return;
    if (!layout_.offloads_weights()) return emit(on(kAllGather, buffer, kWeights));
    emit({on(kAcquire, buffer, kGathered), on(kCopy, buffer, kGathered, kWeights),
          on(kAllGather, buffer, kGathered), on(kWait, buffer, kGathered),
          on(kCopy, buffer, kWeights, kGathered), on(kWait, buffer, kWeights),
          on(kRelease, buffer, kGathered)});
  }

 private:
  struct BufferState {
    bool is_published = false;  // since the last update
    bool is_gathered = false, is_awaited = false;
    bool has_grads = false, has_earlier = false;
  };
  // A gradient's sum goes in legs, each of which waits for a transfer and may start another.
  struct Leg {
    bool is_urgent;  // Until it runs, memory or another transfer is held up.
    Program instructions;
  };

  [[nodiscard]] Instruction on(Op op, size_t buffer, Slot to, std::optional<Slot> from = {}) const {
    const Role& role = specs_[buffer].role;
    return {op, buffer, 0, to, from.value_or(to), op == kAllReduce ? role.copied : role.split};
  }
  void emit(Instruction instruction) {
    instruction.micro_batch = micro_batch_;
    program.push_back(instruction);
  }
  void emit(std::span<const Instruction> instructions) {
    for (const Instruction& instruction : instructions) emit(instruction);
  }
  void emit(std::initializer_list<Instruction> instructions) { emit(std::span(instructions)); }

  [[nodiscard]] std::span<const size_t> reads(size_t now) const {
    if (now >= visits_.size()) return {};
    const Visit& visit = visits_[now];
    if (!visit.forward && !(visit.backward && units_[visit.unit].backward_reads_weights)) return {};
    return place_.buffers.of_unit[visit.unit];
  }

  void add_visit(size_t now, bool is_last) {
    const Visit& visit = visits_[now];
    const std::vector<size_t>& used = place_.buffers.of_unit[visit.unit];
    // Asking before waiting keeps the link busy, and lets a GPU's transfer start a unit early.
    for (size_t next = now; layout_.streams_weights() && next <= now + layout_.prefetch; ++next) {
      for (const size_t buffer : reads(next)) fetch(buffer);
    }
    for (const size_t buffer : reads(now)) {
      if (!layout_.streams_weights()) await_update(buffer);
      if (std::exchange(buffers_[buffer].is_awaited, false)) emit(on(kWait, buffer, kGathered));
    }
    // The micro-batch before has had the whole forward pass to send its last gradients.
    if (visit.forward && visit.backward) finish_sums();
    for (const size_t buffer : used) {
      const bool needs_room =
          visit.backward && specs_[buffer].role.trained && layout_.shards_gradients();
      if (!needs_room || std::exchange(buffers_[buffer].has_grads, true)) continue;
      finish_sum(buffer);
      emit(on(kAcquire, buffer, kGrads));
    }
    const auto compute = [&](Op op) {
      emit({.op = op,
            .subject = visit.unit,
            .keep = visit.keep,
            .defers = op == kBackward && !visit.ends_gradients});
    };
    const bool recomputes = visit.backward && Instruction{.keep = visit.keep}.recomputes();
    if (visit.forward || recomputes) compute(visit.forward ? kForward : kRecompute);
    if (visit.backward || !visit.forward) compute(visit.backward ? kBackward : kWeightGrads);
    for (const size_t buffer : reads(now)) release(buffer, now);
    if (!visit.ends_gradients || !(layout_.shards_gradients() || is_last)) return;
    advance_sums(/*only_urgent=*/true);
    for (const size_t buffer : used) {
      if (specs_[buffer].role.trained && place_.users_here(buffer).value().first == visit.unit)
        start_sum(buffer, is_last);
    }
  }

  void await_update(size_t buffer) {
    const bool may_be_late =
        layout_.offload == Offload::kOptimizer || (!layout_.streams_weights() && layout_.zero > 0);
    if (!std::exchange(buffers_[buffer].is_published, true) && may_be_late)
      emit(on(kWait, buffer, kWeights));
  }

  void fetch(size_t buffer) {
    if (std::exchange(buffers_[buffer].is_gathered, true)) return;
    buffers_[buffer].is_awaited = true;
    await_update(buffer);
    emit(on(kAcquire, buffer, kGathered));
    if (layout_.offloads_weights()) emit(on(kCopy, buffer, kGathered, kWeights));
    if (layout_.shards_weights())
      emit(on(kAllGather, buffer, kGathered, layout_.offloads_weights() ? kGathered : kWeights));
  }

  // Weights stay whole if this forward pass reads them again, as it does a tied matrix, or if they
  // would be prefetched again at once, as the last block's would.
  void release(size_t buffer, size_t now) {
    const Visit& visit = visits_[now];
    if (!layout_.streams_weights() ||
        (visit.forward && visit.unit < place_.users_here(buffer).value().second))
      return;
    for (size_t next = now + 1; next <= now + 1 + layout_.prefetch; ++next) {
      if (std::ranges::count(reads(next), buffer) > 0) return;
    }
    emit(on(kRelease, buffer, kGathered));
    buffers_[buffer].is_gathered = false;
  }

  // A reduce-scatter; after the last micro-batch, an all-reduce among the copies; and a copy to the
  // host if the optimiser is there.
  void start_sum(size_t buffer, bool is_last) {
    const Role& role = specs_[buffer].role;
    const bool shards = layout_.shards_gradients();
    const bool offloads = layout_.offloads_optimizer();
    const bool has_copies = is_last && place_.mesh.size(role.copied) > 1;
    const bool adds = shards && std::exchange(buffers_[buffer].has_earlier, true);
    buffers_[buffer].has_grads = false;
    // Memory of its own lets the whole go while the sum is on its way to the host.
    const Slot sum = shards && offloads ? kSum : (shards && !adds ? kGradShard : kGrads);
    const Slot total = !adds ? sum : (offloads ? kEarlier : kGradShard);
    if (sum == kSum) emit(on(kAcquire, buffer, kSum));
    if (total == kEarlier)
      emit({on(kAcquire, buffer, kEarlier), on(kCopy, buffer, kEarlier, kGradShard)});
    emit(on(kReduceScatter, buffer, sum, kGrads));

    std::list<Leg>& first_legs = sums_.emplace_back();
    std::list<Leg>* legs = &first_legs;
    const auto then = [&](Op op, Slot to, std::optional<Slot> from = {}) {
      legs->back().instructions.push_back(on(op, buffer, to, from));
    };
    legs->push_back({offloads || shards || has_copies, {on(kWait, buffer, sum)}});
    if (total == kEarlier) then(kWait, kEarlier);
    if (adds) then(kAdd, total, sum);
    if (total == kEarlier) then(kRelease, kSum);
    if (shards) then(kRelease, kGrads);
    if (has_copies) {
      then(kAllReduce, total);
      legs->push_back({offloads, {on(kWait, buffer, total)}});
    }
    // Both ends add the same two numbers, so a tied matrix stays equal to the last bit.
    if (const auto twin = place_.twin_stage(buffer); twin && is_last) {
      const Instruction swap{.op = kSwap,
                             .subject = buffer,
                             .to = kTwin,
                             .from = total,
                             .axis = MeshAxis::kPipeline,
                             .peer = *twin};
      legs = &tied_sums_.emplace_back();
      legs->push_back({true, {on(kAcquire, buffer, kTwin), swap, on(kWait, buffer, kTwin)}});
      then(kAdd, total, kTwin);
      then(kRelease, kTwin);
    }
    if (is_last) then(kNorm, total);
    if (offloads) {
      then(kCopy, kGradShard, total);
      legs->push_back({true, {on(kWait, buffer, kGradShard)}});
      if (shards) then(kRelease, total);
    }
    if (place_.mesh.size(role.split) == 1) advance(first_legs);
  }

  void advance(std::list<Leg>& legs) {
    emit(legs.front().instructions);
    legs.pop_front();
  }

  void advance_sums(bool only_urgent) {
    std::erase_if(sums_, [](const auto& legs) { return legs.empty(); });
    for (std::list<Leg>& legs : sums_) {
      if (!only_urgent || legs.front().is_urgent) advance(legs);
    }
  }

  // A pipeline's backward passes may follow one another with no forward pass between.
  void finish_sum(size_t buffer) {
    for (std::list<Leg>& legs : sums_) {
      while (!legs.empty() && legs.front().instructions.front().subject == buffer) advance(legs);
    }
  }

  void finish_sums() {
    while (!sums_.empty()) advance_sums(/*only_urgent=*/false);
  }

  const Placement& place_;
  const Layout& layout_ = place_.layout;
  const std::vector<Unit>& units_ = place_.model.units;
  const std::vector<BufferSpec>& specs_ = place_.buffers.specs;
  std::vector<BufferState> buffers_;
  std::vector<Visit> visits_;
  int micro_batch_ = 0;
  std::list<std::list<Leg>> sums_;       // in flight
  std::list<std::list<Leg>> tied_sums_;  // the last legs of those that both ends of a pipeline hold
};

}  // namespace

Program build_program(const Placement& placement, Purpose purpose, int micro_batches,
                      size_t first_unit) {
  Builder builder(placement);
  if (purpose == Purpose::kPublish) {
    for (size_t buffer = 0; buffer < placement.buffers.specs.size(); ++buffer)
      builder.publish(buffer);
  } else {
    builder.add_passes(purpose == Purpose::kStep, micro_batches, first_unit);
  }
  if (purpose == Purpose::kStep) builder.add_update();
  return std::move(builder.program);
}

std::string describe(const Instruction& instruction, const Placement& placement) {
  constexpr std::array kOpNames{
      "load",        "unload",         "forward",    "recompute", "backward", "weight-grads",
      "fetch-input", "send",           "receive",    "take",      "totals",   "balance",
      "all-gather",  "reduce-scatter", "all-reduce", "swap",      "copy",     "wait",
      "acquire",     "release",        "add",        "norm",      "update"};
  const auto name = [](const auto& names, auto value) {
    return names.at(static_cast<size_t>(value));
  };
  const auto& [op, subject, micro_batch, to, from, axis, keep, peer, is_gradient, defers] =
      instruction;
  std::string text = fmt::format("{:<15}", name(kOpNames, op));
  if (op == kTotals) return text + "loss and gradient norm";
  if (op == kBalance) return text + "the tokens of each expert";
  if (op <= kUnload) return text + fmt::format("micro-batch {}", micro_batch);
  if (instruction.is_message()) {
    return text + fmt::format("{}'s input{}, micro-batch {}, {} stage {}",
                              placement.model.units[subject].name, is_gradient ? " gradient" : "",
                              micro_batch, op == kSend ? "to" : "from", peer);
  }
  if (instruction.computes()) {
    text += placement.model.units[subject].name;
    if (placement.layout.stages > 1) text += fmt::format(", micro-batch {}", micro_batch);
    if (op == kForward && instruction.recomputes()) text += ", keeping only its input";
    return text + (keep == Keep::kRouting ? ", only to route" : "");
  }
  text += fmt::format("{}: {}", placement.buffers.specs[subject].name, name(kSlotNames, from));
  if (to != from) text += fmt::format(" -> {}", name(kSlotNames, to));
  if (instruction.transfers() && op != kCopy)
    text += fmt::format(", over {}", name(kMeshAxisNames, axis));
  return text;
}

}  // namespace riata
