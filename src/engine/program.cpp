#include "engine/program.h"

#include <fmt/format.h>

#include <list>
#include <span>

namespace riata {
namespace {

using enum Op;
using enum Slot;

class Builder {
 public:
  explicit Builder(const Placement& placement) : place_(placement), buffers_(specs_.size()) {}

  Program program;

  void add_passes(bool backward, int micro_batches, size_t first_unit) {
    // No backward pass can start until the routing of every micro-batch is known.
    const bool balances = backward && place_.model.balancing > 0;
    for (int later = 1; balances && later < micro_batches; ++later) {
      for (size_t unit = 0; unit + 1 < units_.size(); ++unit)
        visits_.push_back({unit, later, true, false, Keep::kRouting});
    }
    for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch)
      list_visits(micro_batch, backward, first_unit);
    const auto begins_pass = [&](size_t now) {
      return now == 0 || now == visits_.size() ||
             (visits_[now].forward && visits_[now].unit == first_unit);
    };
    for (size_t now = 0; now < visits_.size(); ++now) {
      const Visit& visit = visits_[now];
      const Keep keep = visit.keep == Keep::kRouting ? visit.keep : Keep::kNothing;
      micro_batch_ = visit.micro_batch;
      if (begins_pass(now)) emit({.op = kLoad, .keep = keep});
      if (balances && micro_batch_ == 0 && visit.forward && visit.backward) emit({kBalance});
      add_visit(now, micro_batch_ + 1 == micro_batches);
      if (begins_pass(now + 1)) emit({.op = kUnload, .keep = keep});
    }
    finish_sums();
  }

  void add_update() {
    emit({kTotals});
    for (size_t buffer = 0; buffer < specs_.size(); ++buffer) {
      if (!specs_[buffer].role.trained) continue;
      emit(on(kUpdate, buffer, place_.updated(), place_.summed()));
      publish(buffer);
    }
  }

  // What goes to the device isn't waited for, so it overlaps other updates and the next forward
  // pass.
  void publish(size_t buffer) {
    const Role& role = specs_[buffer].role;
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
  struct Visit {
    size_t unit;
    int micro_batch;
    bool forward, backward;
    Keep keep;
  };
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

  // Forward over the units, and for a step back again. The loss goes both ways at once, so that
  // its logits never outlive a chunk.
  void list_visits(int micro_batch, bool backward, size_t first_unit) {
    const size_t start = visits_.size();
    // The first blocks are the ones to recompute, as the others' memory is free by their turn.
    int64_t recomputed = layout_.recompute;
    for (size_t unit = first_unit; unit < units_.size(); ++unit) {
      const Keep keep =
          units_[unit].block != nullptr && recomputed-- > 0 ? Keep::kInput : Keep::kTape;
      visits_.push_back({unit, micro_batch, true, backward && unit + 1 == units_.size(),
                         backward ? keep : Keep::kNothing});
    }
    for (size_t unit = units_.size() - 1; backward && unit-- > 0;)
      visits_.push_back({unit, micro_batch, false, true, visits_[start + unit].keep});
  }

  [[nodiscard]] std::span<const size_t> reads(size_t now) const {
    if (now >= visits_.size()) return {};
    const Visit& visit = visits_[now];
    if (!visit.forward && !units_[visit.unit].backward_reads_weights) return {};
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
      if (needs_room && !std::exchange(buffers_[buffer].has_grads, true))
        emit(on(kAcquire, buffer, kGrads));
    }
    const auto compute = [&](Op op) {
      emit({.op = op, .subject = visit.unit, .keep = visit.keep});
    };
    if (visit.forward || visit.keep == Keep::kInput) compute(visit.forward ? kForward : kRecompute);
    if (visit.backward) compute(kBackward);
    for (const size_t buffer : reads(now)) release(buffer, now);
    if (!visit.backward || !(layout_.shards_gradients() || is_last)) return;
    advance_sums(/*only_urgent=*/true);
    for (const size_t buffer : used) {
      const BufferSpec& spec = specs_[buffer];
      if (spec.role.trained && spec.users.front() == visit.unit) start_sum(buffer, is_last);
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
    if (!layout_.streams_weights() || (visit.forward && visit.unit < specs_[buffer].users.back()))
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

    std::list<Leg>& legs = sums_.emplace_back();
    const auto then = [&](Op op, Slot to, std::optional<Slot> from = {}) {
      legs.back().instructions.push_back(on(op, buffer, to, from));
    };
    legs.push_back({offloads || shards || has_copies, {on(kWait, buffer, sum)}});
    if (total == kEarlier) then(kWait, kEarlier);
    if (adds) then(kAdd, total, sum);
    if (total == kEarlier) then(kRelease, kSum);
    if (shards) then(kRelease, kGrads);
    if (has_copies) {
      then(kAllReduce, total);
      legs.push_back({offloads, {on(kWait, buffer, total)}});
    }
    if (is_last) then(kNorm, total);
    if (offloads) {
      then(kCopy, kGradShard, total);
      legs.push_back({true, {on(kWait, buffer, kGradShard)}});
      if (shards) then(kRelease, total);
    }
    if (place_.mesh.size(role.split) == 1) advance(legs);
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
  std::list<std::list<Leg>> sums_;  // in flight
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
  constexpr std::array kOpNames{"load",   "unload",  "forward",    "recompute",      "backward",
                                "totals", "balance", "all-gather", "reduce-scatter", "all-reduce",
                                "copy",   "wait",    "acquire",    "release",        "add",
                                "norm",   "update"};
  const auto name = [](const auto& names, auto value) {
    return names.at(static_cast<size_t>(value));
  };
  const auto& [op, subject, micro_batch, to, from, axis, keep] = instruction;
  std::string text = fmt::format("{:<15}", name(kOpNames, op));
  if (op == kTotals) return text + "loss and gradient norm";
  if (op == kBalance) return text + "the tokens of each expert";
  if (op <= kUnload) return text + fmt::format("micro-batch {}", micro_batch);
  if (instruction.computes()) {
    return text + placement.model.units[subject].name +
           (op == kForward && keep == Keep::kInput ? ", keeping only its input" : "") +
           (keep == Keep::kRouting ? ", only to route" : "");
  }
  text += fmt::format("{}: {}", placement.buffers.specs[subject].name, name(kSlotNames, from));
  if (to != from) text += fmt::format(" -> {}", name(kSlotNames, to));
  if (instruction.transfers() && op != kCopy)
    text += fmt::format(", over {}", name(kMeshAxisNames, axis));
  return text;
}

}  // namespace riata
