#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <mpi.h>
#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <stdexcept>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "cluster/progress.h"
#include "cluster/world.h"
#include "comm/backends.h"

namespace riata {
namespace {

using Kind = Collective::Kind;

void check_nccl(ncclResult_t result, const char* call) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  throw Error("{} failed: {}. {} (NCCL_DEBUG=WARN shows more)", call, ncclGetErrorString(result),
              ncclGetLastError(nullptr));
}

ncclDataType_t nccl_type(at::ScalarType type) {
  if (type == at::kDouble) return ncclFloat64;
  if (type == at::kFloat) return ncclFloat32;
  return type == at::kHalf ? ncclFloat16 : ncclBfloat16;
}

// Aborting also ends kernels that are waiting for a peer that is gone.
struct Abort {
  void operator()(ncclComm_t communicator) const { ncclCommAbort(communicator); }
};

// Transfers run on a stream of their own, tied to the caller's by an event at each end. The
// caller's stream has waited for the second event by the time a transfer's tensors are let go,
// so the allocator can hand their memory straight back to that stream.
class Nccl final : public Collectives {
 public:
  Nccl(const World& world, at::Device device)
      : Collectives(world.rank(), world.size()),
        mpi_(Communicator::duplicate(world.communicator())),
        stream_(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device.index())) {
    const c10::cuda::CUDAGuard guard(device);
    ncclUniqueId id{};
    if (rank() == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    check_mpi(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, mpi_.get()), "MPI_Bcast");
    // Only a non-blocking communicator can always be aborted.
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t created = nullptr;
    const ncclResult_t result = ncclCommInitRankConfig(&created, size(), id, rank(), &config);
    communicator_.reset(created);
    complete(result, "ncclCommInitRankConfig");
  }

  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  // After an error the peers may never answer, so the communicator is left to Abort.
  ~Nccl() override {
    if (std::uncaught_exceptions() > 0) return;
    try {
      await(stream_);
      complete(ncclCommFinalize(communicator_.get()), "ncclCommFinalize");
      check_nccl(ncclCommDestroy(communicator_.release()), "ncclCommDestroy");
    } catch (const std::exception& error) {
      log::warning("closing NCCL: {}", error.what());
    }
  }

  void synchronize() override { await(current_stream()); }

 protected:
  Finish start(const Collective& collective) override {
    if (collective.whole.device() != stream_.device()) {
      throw std::invalid_argument("collectives: NCCL needs tensors on this rank's GPU");
    }
    const c10::cuda::CUDAGuard guard(stream_.device());
    c10::Event input_ready(at::kCUDA);
    input_ready.record(current_stream());
    input_ready.block(stream_);
    complete(enqueue(collective), "An NCCL collective");
    auto ended = std::make_shared<c10::Event>(at::kCUDA);
    ended->record(stream_);
    return [this, ended] { ended->block(current_stream()); };
  }

 private:
  c10::cuda::CUDAStream current_stream() const {
    return c10::cuda::getCurrentCUDAStream(stream_.device_index());
  }

  ncclResult_t enqueue(const Collective& collective) {
    const void* input = collective.input().const_data_ptr();
    void* output = collective.output().data_ptr();
    const ncclDataType_t type = nccl_type(collective.whole.scalar_type());
    const auto count = static_cast<size_t>(collective.whole.numel());
    const size_t shard_count = count / static_cast<size_t>(size());
    ncclComm_t peers = communicator_.get();
    if (collective.kind == Kind::kAllReduce) {
      return ncclAllReduce(input, output, count, type, ncclSum, peers, stream_);
    }
    if (collective.kind == Kind::kReduceScatter) {
      return ncclReduceScatter(input, output, shard_count, type, ncclSum, peers, stream_);
    }
    return ncclAllGather(input, output, shard_count, type, peers, stream_);
  }

  // A non-blocking call may return before its kernel is on the stream. Nothing else may be
  // called or recorded until it is.
  void complete(ncclResult_t result, const char* call) {
    check_nccl(result, call);
    while (result == ncclInProgress) result = poll(call);
  }

  // Polls, since cudaStreamSynchronize would never return if a peer died.
  void await(const c10::cuda::CUDAStream& stream) {
    const Waiting waiting("the GPU and its NCCL transfers");
    while (!stream.query()) poll("An NCCL transfer");
  }

  ncclResult_t poll(const char* call) {
    // A peer may be held up in MPI until this rank lets MPI make progress.
    int found = 0;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, mpi_.get(), &found, MPI_STATUS_IGNORE),
              "MPI_Iprobe");
    std::this_thread::yield();
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(communicator_.get(), &state), "ncclCommGetAsyncError");
    check_nccl(state, call);
    return state;
  }

  Communicator mpi_;
  c10::cuda::CUDAStream stream_;
  std::unique_ptr<ncclComm, Abort> communicator_;
};

}  // namespace

std::unique_ptr<Collectives> make_nccl(const World& world, at::Device device) {
  return std::make_unique<Nccl>(world, device);
}

}  // namespace riata
