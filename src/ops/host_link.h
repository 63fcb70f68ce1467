// Copies between a device and host memory that overlap the device's work.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <functional>
#include <memory>
#include <optional>

namespace riata {

// A copy in flight. It keeps its tensors alive, and until it has been waited for, nothing else may
// write them or read its destination.
class Copy {
 public:
  Copy() = default;

  // On a GPU only the current stream waits, not the host. Does nothing if there is no copy.
  void wait();
  // Runs `work`, and whatever that queues follows the copy without holding up the current stream.
  void then(const std::function<void()>& work);

 private:
  friend class HostLink;

  at::Tensor to_, from_;
  std::optional<c10::Stream> stream_;  // empty on a CPU
  std::shared_ptr<c10::Event> ended_;
};

// A GPU has a stream for each direction. A CPU copies only when it is waited for, so that a missing
// wait shows in tests.
class HostLink {
 public:
  explicit HostLink(at::Device device);

  // Flat host memory that a GPU can reach.
  [[nodiscard]] at::Tensor allocate(int64_t count, at::ScalarType type) const;
  // Starts after the work that is already queued on the current stream.
  [[nodiscard]] Copy start(at::Tensor to, at::Tensor from) const;

 private:
  at::Device device_;
  std::optional<c10::Stream> upward_, downward_;
};

}  // namespace riata
