// This rank's share of the training state, and its copy in host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "store/checkpoint.h"

namespace riata {

// Copies from a GPU on a side stream, while kernels go on running.
class DeviceReader {
 public:
  virtual ~DeviceReader() = default;

  // For the thread that trains: later copies see what the work queued so far leaves.
  virtual void follow_queued_work() = 0;
  // Makes `memory` fast to copy to, until this is destroyed. Returns false if it can't.
  virtual bool pin(std::span<std::byte> memory) = 0;
  virtual void start_copy(std::span<const std::byte> from, std::byte* to) = 0;
  virtual void finish_copies() = 0;
};

// Exists only in a CUDA build.
std::unique_ptr<DeviceReader> make_cuda_reader(int device);

class Snapshot {
 public:
  // `live` points into the engine's memory, which `owner` keeps. `device` is null on a CPU.
  Snapshot(std::vector<Slice> live, std::shared_ptr<void> owner,
           std::unique_ptr<DeviceReader> device);

  [[nodiscard]] size_t bytes() const { return bytes_; }

  // Sets the buffer aside without touching it. Returns false if the system refuses.
  bool reserve();

  // The thread that trains calls this at the moment that is to be saved. It must not update the
  // state until `copy` has returned, or the live slices have been written.
  void mark();
  std::span<const Slice> copy();

  [[nodiscard]] std::span<const Slice> live() const { return live_; }
  // A stretch of a live slice, in host memory, until the next call.
  std::span<const std::byte> on_host(std::span<const std::byte> stretch);

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const;
  };

  std::vector<Slice> live_;
  std::shared_ptr<void> owner_;
  size_t bytes_ = 0;
  std::unique_ptr<std::byte, Unmap> buffer_;
  std::vector<Slice> copied_;
  std::vector<std::byte> stretch_;
  std::unique_ptr<DeviceReader> device_;  // after the buffer, which it may have pinned
};

}  // namespace riata
