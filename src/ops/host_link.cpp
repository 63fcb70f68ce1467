#include "ops/host_link.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/StreamGuard.h>

#include "comm/streams.h"
#include "ops/gpu.h"

namespace riata {

// The current stream has waited by the time the tensors are let go, so the allocator can hand their
// memory straight back to it.
void Copy::wait() {
  if (!to_.defined()) return;
  if (stream_) {
    ended_->block(current_stream(stream_->device()));
  } else {
    to_.copy_(from_);
  }
  *this = {};
}

void Copy::then(const std::function<void()>& work) {
  if (!stream_) wait();
  const c10::OptionalStreamGuard behind_the_copy(stream_);
  work();
}

HostLink::HostLink(at::Device device) : device_(device) {
  if (device.is_cpu()) return;
  upward_ = side_stream(device);
  downward_ = side_stream(device);
}

at::Tensor HostLink::allocate(int64_t count, at::ScalarType type) const {
  if constexpr (kWithCuda) {
    // Not LibTorch's pinned memory, which rounds a size up to a power of two.
    if (device_.is_cuda()) {
      void* memory = gpu::allocate_pinned(static_cast<size_t>(count) * c10::elementSize(type));
      return at::from_blob(memory, {count}, gpu::free_pinned, at::TensorOptions(type));
    }
  }
  return at::empty({count}, at::TensorOptions(type));
}

Copy HostLink::start(at::Tensor to, at::Tensor from) const {
  Copy copy;
  copy.stream_ = to.is_cpu() ? downward_ : upward_;
  if (copy.stream_) {
    c10::Event ready(device_.type());
    ready.record(current_stream(device_));
    ready.block(*copy.stream_);
    const c10::StreamGuard on_its_stream(*copy.stream_);
    to.copy_(from, /*non_blocking=*/true);
    copy.ended_ = std::make_shared<c10::Event>(device_.type());
    copy.ended_->record(*copy.stream_);
  }
  copy.to_ = std::move(to);
  copy.from_ = std::move(from);
  return copy;
}

}  // namespace riata
