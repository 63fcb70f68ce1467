#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAStream.h>
#include <nccl.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <stdexcept>

#include "base/error.h"
#include "base/log.h"
#include "comm/backends.h"
#include "comm/cuda/nccl_session.h"
#include "comm/streams.h"

namespace riata {
namespace {

ncclDataType_t nccl_type(at::ScalarType type) {
  if (type == at::kDouble) return ncclFloat64;
  if (type == at::kFloat) return ncclFloat32;
  return type == at::kHalf ? ncclFloat16 : ncclBfloat16;
}

// Transfers run on the session's stream, tied to the caller's by an event at each end. The
// caller's stream has waited for the second event by the time a transfer's tensors are let go,
// so the allocator can hand their memory straight back to that stream.
class Nccl final : public Collectives {
 public:
  Nccl(const World& world, at::Device device)
      : Collectives(world.rank(), world.size()),
        device_(device),
        session_(NcclSession::share(device)),
        communicator_(session_->open(world)) {}

  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;

  ~Nccl() override {
    try {
      if (std::uncaught_exceptions() > 0) {
        session_->abort_all();
      } else {
        session_->close(communicator_);
      }
    } catch (const std::exception& error) {
      log::warning("closing NCCL: {}", error.what());
    }
  }

  void synchronize() override { session_->await(current_stream(device_)); }

 protected:
  Finish start(const Collective& collective) override {
    if (collective.whole.device() != device_) {
      throw std::invalid_argument("collectives: NCCL needs tensors on this rank's GPU");
    }
    const c10::DeviceGuard guard(device_);
    c10::Event input_ready(device_.type());
    input_ready.record(current_stream(device_));
    input_ready.block(session_->stream());
    session_->call("An NCCL collective", [&] { return enqueue(collective); });
    auto ended = std::make_shared<c10::Event>(device_.type());
    ended->record(session_->stream());
    return [this, ended] { ended->block(current_stream(device_)); };
  }

 private:
  // A group must be closed even after a failure.
  ncclResult_t exchange(const Collective& collective) {
    const c10::cuda::CUDAStream stream(session_->stream());
    const ncclDataType_t type = nccl_type(collective.whole.scalar_type());
    const auto sent = collective.whole.split_with_sizes(collective.sent);
    const auto received = collective.shard.split_with_sizes(collective.received);
    ncclResult_t result = ncclGroupStart();
    const auto keep_failure = [&](ncclResult_t next) {
      if (result == ncclSuccess || result == ncclInProgress) result = next;
    };
    for (int peer = 0; peer < size(); ++peer) {
      if (const at::Tensor& run = sent[peer]; run.numel() > 0)
        keep_failure(ncclSend(run.data_ptr(), run.numel(), type, peer, communicator_, stream));
      if (const at::Tensor& run = received[peer]; run.numel() > 0)
        keep_failure(ncclRecv(run.data_ptr(), run.numel(), type, peer, communicator_, stream));
    }
    keep_failure(ncclGroupEnd());
    return result;
  }

  ncclResult_t enqueue(const Collective& collective) {
    if (collective.kind == Collective::Kind::kAllToAll) return exchange(collective);
    const void* input = collective.input().const_data_ptr();
    void* output = collective.output().data_ptr();
    const ncclDataType_t type = nccl_type(collective.whole.scalar_type());
    const auto count = static_cast<size_t>(collective.whole.numel());
    const size_t shard_count = count / static_cast<size_t>(size());
    const c10::cuda::CUDAStream stream(session_->stream());
    if (collective.kind == Collective::Kind::kAllReduce) {
      return ncclAllReduce(input, output, count, type, ncclSum, communicator_, stream);
    }
    if (collective.kind == Collective::Kind::kReduceScatter) {
      return ncclReduceScatter(input, output, shard_count, type, ncclSum, communicator_, stream);
    }
    return ncclAllGather(input, output, shard_count, type, communicator_, stream);
  }

  at::Device device_;
  std::shared_ptr<NcclSession> session_;
  ncclComm_t communicator_;
};

}  // namespace

std::unique_ptr<Collectives> make_nccl(const World& world, at::Device device) {
  return std::make_unique<Nccl>(world, device);
}

std::string nccl_version() {
  int code = 0;
  if (ncclGetVersion(&code) != ncclSuccess) throw Error("ncclGetVersion failed");
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

}  // namespace riata
