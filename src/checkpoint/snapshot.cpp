#include "checkpoint/snapshot.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/log.h"
#include "cluster/progress.h"

namespace riata {
namespace {

std::span<const std::byte> bytes_of(const Slice& slice) {
  return {static_cast<const std::byte*>(slice.data), slice.count * size_of(slice.dtype)};
}

}  // namespace

Snapshot::Snapshot(std::vector<Slice> live, std::shared_ptr<void> owner,
                   std::unique_ptr<DeviceReader> device)
    : live_(std::move(live)), owner_(std::move(owner)), device_(std::move(device)) {
  for (const Slice& slice : live_) bytes_ += bytes_of(slice).size();
}

void Snapshot::Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

// Not LibTorch's pinned memory, which rounds a size up to a power of two.
bool Snapshot::reserve() {
  const size_t size = std::max<size_t>(bytes_, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return false;
  buffer_ = {static_cast<std::byte*>(memory), Unmap{size}};
  static_cast<void>(madvise(memory, size, MADV_HUGEPAGE));  // only a hint
  return true;
}

void Snapshot::mark() {
  if (device_) device_->follow_queued_work();
}

std::span<const Slice> Snapshot::copy() {
  if (copied_.size() != live_.size()) {
    copied_ = live_;
    if (device_ && !device_->pin({buffer_.get(), bytes_})) {
      log::warning("the checkpoint's buffer can't be pinned, so copies from the GPU are slower");
    }
  }
  std::byte* next = buffer_.get();
  for (size_t i = 0; i < live_.size(); ++i) {
    const auto from = bytes_of(live_[i]);
    if (device_) {
      device_->start_copy(from, next);
    } else {
      std::memcpy(next, from.data(), from.size());
    }
    copied_[i].data = next;
    next += from.size();
    note_progress();
  }
  if (device_) device_->finish_copies();
  return copied_;
}

std::span<const std::byte> Snapshot::on_host(std::span<const std::byte> stretch) {
  if (!device_) return stretch;
  stretch_.resize(stretch.size());
  device_->start_copy(stretch, stretch_.data());
  device_->finish_copies();
  return stretch_;
}

}  // namespace riata
