#include "engine/buffer.h"

#include <c10/util/accumulate.h>

namespace riata {

Buffer::Buffer(size_t index, const Placement& placement, const Mesh& mesh, const HostLink& link)
    : index_(index), place_(placement), mesh_(mesh), link_(link) {
  for (const Slot slot : place_.lasting(index)) {
    acquire(slot);
    if (slot < Slot::kGrads) held(slot).tensor.zero_();
  }
}

void Buffer::acquire(Slot slot) {
  const auto [elements, type, on_host] = place_.storage(index_, slot);
  const bool never_travels = slot >= Slot::kMaster && slot <= Slot::kSquare;
  hold(slot, on_host && !never_travels
                 ? link_.allocate(elements, type)
                 : at::empty({elements},
                             at::dtype(type).device(on_host ? at::kCPU : place_.layout.device)));
  if (slot == Slot::kGrads) forget_gradients();
}

void Buffer::hold(Slot slot, const at::Tensor& tensor) {
  held(slot).tensor = tensor;
  if (slot != Slot::kGrads && slot != place_.readable()) return;
  for (int64_t offset = 0; Weight* weight : spec_.members) {
    const std::vector<int64_t> shape = place_.shape_of(*weight);
    const int64_t count = weight->held(c10::multiply_integers(shape));
    const at::Tensor own = tensor.defined() ? tensor.narrow(0, offset, count) : tensor;
    if (weight->is_nf4()) {
      weight->blocks = own;
    } else {
      (slot == Slot::kGrads ? weight->grad : weight->value) = own.defined() ? own.view(shape) : own;
    }
    offset += count;
  }
}

void Buffer::forget_gradients() const {
  for (Weight* weight : spec_.members) weight->fresh = true;
}

at::Tensor Buffer::shard(Slot slot) {
  const at::Tensor& tensor = held(slot).tensor;
  return tensor.numel() == shard_size_ ? tensor : tensor.narrow(0, shard_start_, shard_size_);
}

at::Tensor Buffer::slice(Slot slot) { return shard(slot).narrow(0, slice_start_, slice_size_); }

void Buffer::run(const Instruction& instruction, const AdamWStep& step) {
  const Slot to = instruction.to;
  const Slot from = instruction.from;
  Held& target = held(to);
  Collectives& ranks = mesh_[instruction.axis];
  switch (instruction.op) {
    case Op::kAcquire:
      return acquire(to);
    case Op::kRelease:
      return hold(to, {});
    case Op::kWait:
      return target.wait();
    case Op::kAllGather:
      return held(from).copy.then(
          [&] { target.transfer = ranks.all_gather(target.tensor, shard(from)); });
    case Op::kReduceScatter:
      for (Weight* weight : spec_.members) weight->zero_grad_if_fresh();
      held(from).tensor.slice(0, spec_.elements / owners_).zero_();
      target.transfer = ranks.reduce_scatter(held(from).tensor, shard(to));
      break;
    case Op::kAllReduce:
      target.transfer = ranks.all_reduce(shard(to));
      break;
    case Op::kSwap:
      target.transfer = ranks.swap(shard(from), target.tensor, instruction.peer);
      break;
    case Op::kCopy:
      target.copy = target.tensor.numel() == held(from).tensor.numel()
                        ? link_.start(target.tensor, held(from).tensor)
                        : link_.start(shard(to), shard(from));
      break;
    case Op::kAdd:
      shard(to).add_(shard(from));
      break;
    case Op::kNorm:
      // Slices don't overlap and a tied matrix has one buffer, so each element counts once.
      square_sum_ = sum_of_squares(slice(to));
      break;
    default:
      adamw({shard(from), shard(place_.master()), shard(Slot::kMean), shard(Slot::kSquare),
             shard(to), spec_.decayed / owners_ - shard_start_},
            step);
  }
}

std::vector<PartSlice> Buffer::slices() const {
  std::vector<PartSlice> slices;
  const int owner = owners_ > 1 ? mesh_[MeshAxis::kExpert].rank() : 0;
  int64_t begin = -shard_start_ - slice_start_;  // of a weight, counted from the slice's
  for (const Weight* weight : spec_.members) {
    const int64_t own = weight->held(c10::multiply_integers(weight->shape)) / owners_;
    for (int64_t start = begin - owner * own; const Part& part : weight->parts) {
      const int64_t end = start + weight->held(c10::multiply_integers(part.shape));
      const int64_t offset = std::max({start, begin, int64_t{0}});
      const int64_t count = std::min({end, begin + own, slice_size_}) - offset;
      if (count > 0) slices.push_back({&part, offset - start, count, offset});
      start = end;
    }
    begin += own;
  }
  return slices;
}

Slot Buffer::slot_of(State state) const {
  if (state == State::kWeights) return trained() ? place_.master() : Slot::kWeights;
  return state == State::kMean ? Slot::kMean : Slot::kSquare;
}

at::Tensor Buffer::state(State which) {
  held(Slot::kWeights).wait();
  return slice(slot_of(which));
}

void Buffer::join_slices() {
  Collectives& copies = mesh_[spec_.role.copied];
  for (const State state : kStates) {
    if (copies.size() == 1 || !(trained() || state == State::kWeights)) continue;
    const at::Tensor on_device = shard(slot_of(state)).to(place_.layout.device);
    copies.all_gather(on_device, on_device.narrow(0, slice_start_, slice_size_)).wait();
    copies.synchronize();
    shard(slot_of(state)).copy_(on_device);
  }
  if (trained()) shard(place_.updated()).copy_(shard(place_.master()));
}

}  // namespace riata
