#include "engine/flat.h"

#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "engine/schedule.h"

namespace riata {

Flat::Flat(std::vector<Weight*> members, const Placement& placement)
    : members_(std::move(members)),
      placement_(&placement),
      slice_size_(padded_size(members_, placement.grid.size()) / placement.grid.size()) {
  std::ranges::stable_partition(members_, &Weight::decays);
  for (const Weight* weight : members_) {
    used_ += c10::multiply_integers(weight->shape);
    if (weight->decays) decayed_ = used_;
  }
}

at::Tensor Flat::shard_of(const at::Tensor& flat) const {
  return flat.numel() == shard_size() ? flat : flat.narrow(0, shard_start(), shard_size());
}

at::Tensor Flat::slice_of(const at::Tensor& flat) const {
  return shard_of(flat).narrow(0, slice_start() - shard_start(), slice_size_);
}

at::Tensor Flat::on_device(int64_t count, at::ScalarType type) const {
  return at::empty({count}, at::TensorOptions(type).device(layout().device));
}

void Flat::point(at::Tensor Parameter::* member, const at::Tensor& whole) const {
  int64_t offset = 0;
  for (Weight* weight : members_) {
    const int64_t count = c10::multiply_integers(weight->shape);
    weight->*member = whole.defined() ? whole.narrow(0, offset, count).view(weight->shape) : whole;
    offset += count;
  }
}

}  // namespace riata
