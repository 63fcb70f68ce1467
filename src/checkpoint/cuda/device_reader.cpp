#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "checkpoint/snapshot.h"

namespace riata {
namespace {

// A destructor can't report a failure.
struct Release {
  void operator()(cudaEvent_t event) const { static_cast<void>(cudaEventDestroy(event)); }
  void operator()(std::byte* memory) const { static_cast<void>(cudaHostUnregister(memory)); }
};

using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, Release>;

// A thread that waits for it sleeps, and leaves its core to the one that trains.
Event make_event(c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  cudaEvent_t event = nullptr;
  C10_CUDA_CHECK(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming));
  return Event(event);
}

// Each call sets the GPU, since a new thread would otherwise open a context on GPU 0.
class CudaReader final : public DeviceReader {
 public:
  explicit CudaReader(c10::DeviceIndex device)
      : stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/false, device)),
        updated_(make_event(stream_.device())),
        copied_(make_event(stream_.device())) {}

  void follow_queued_work() override {
    const c10::cuda::CUDAGuard guard(stream_.device());
    C10_CUDA_CHECK(cudaEventRecord(updated_.get(), c10::cuda::getCurrentCUDAStream()));
    C10_CUDA_CHECK(cudaStreamWaitEvent(stream_, updated_.get(), 0));
  }

  bool pin(std::span<std::byte> memory) override {
    C10_CUDA_CHECK(cudaSetDevice(stream_.device_index()));
    if (cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());  // clears it
      return false;
    }
    pinned_.reset(memory.data());
    return true;
  }

  void start_copy(std::span<const std::byte> from, std::byte* to) override {
    C10_CUDA_CHECK(cudaSetDevice(stream_.device_index()));
    C10_CUDA_CHECK(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDeviceToHost, stream_));
  }

  void finish_copies() override {
    C10_CUDA_CHECK(cudaSetDevice(stream_.device_index()));
    C10_CUDA_CHECK(cudaEventRecord(copied_.get(), stream_));
    C10_CUDA_CHECK(cudaEventSynchronize(copied_.get()));
  }

 private:
  c10::cuda::CUDAStream stream_;
  Event updated_;
  Event copied_;
  std::unique_ptr<std::byte, Release> pinned_;
};

}  // namespace

std::unique_ptr<DeviceReader> make_cuda_reader(int device) {
  return std::make_unique<CudaReader>(static_cast<c10::DeviceIndex>(device));
}

}  // namespace riata
