// A stand-in for non-blocking NCCL, over MPI. A call takes effect only when its communicator is
// next polled, and a transfer reads its input only when its stream is waited for.

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <nccl.h>

#include <ctime>
#include <fstream>
#include <optional>

#include "base/places.h"
#include "cluster/world.h"
#include "comm/backends.h"
#include "emulation/fault.h"
#include "emulation/streams.h"

struct ncclComm {  // NOLINT(readability-identifier-naming)
  riata::Communicator ranks;
  std::string name;
  std::function<void()> pending;  // the last call
  ncclResult_t error = ncclSuccess;
  int transfers = 0;
};

namespace emulation {
namespace {

// The one that a fault hits. By then training is under way.
constexpr int kFailingTransfer = 40;

int made_so_far = 0;
int alive = 0;
int aborted_in_group = -1;
std::optional<c10::Stream> last_stream;

ncclResult_t begin_call(ncclComm_t communicator, std::function<void()> effect) {
  const std::scoped_lock lock(state_mutex());
  if (communicator->pending) return ncclInvalidUsage;
  communicator->pending = std::move(effect);
  return ncclInProgress;
}

at::Tensor view(const void* data, size_t count, ncclDataType_t type) {
  constexpr std::array kTypes{at::kHalf, at::kFloat, at::kDouble, at::kBFloat16};
  return at::from_blob(const_cast<void*>(data), {static_cast<int64_t>(count)}, kTypes.at(type));
}

// Every rank gets every rank's input, as rows, and `finish` makes its output from them.
ncclResult_t transfer(ncclComm_t communicator, c10::Stream stream, const at::Tensor& input,
                      const std::function<void(const at::Tensor&)>& finish) {
  // Kernels on two streams have no order, and ranks that differ in it would wait for each other.
  if (last_stream && *last_stream != stream && !is_idle(*last_stream)) return ncclInvalidUsage;
  last_stream = stream;
  const bool fails =
      ++communicator->transfers == kFailingTransfer && fault().starts_with(communicator->name);
  const auto work = [=, all = at::Tensor(), request = MPI_Request()]() mutable {
    if (fails) {
      if (std::exchange(communicator->error, ncclRemoteError) == ncclSuccess) {
        fmt::print(stderr, "emulated NCCL: failing at {}\n", std::time(nullptr));
      }
      if (!fault().ends_with("-held")) let_host_run_ahead();
      return false;
    }
    if (!all.defined()) {
      all = at::empty({communicator->ranks.size(), input.numel()}, input.options());
      const auto bytes = static_cast<int>(input.nbytes());
      riata::check_mpi(MPI_Iallgather(input.data_ptr(), bytes, MPI_BYTE, all.data_ptr(), bytes,
                                      MPI_BYTE, communicator->ranks.get(), &request),
                       "MPI_Iallgather");
    }
    int done = 0;
    riata::check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    if (done != 0) finish(all);
    return done != 0;
  };
  return begin_call(communicator, [=] { enqueue(stream, work); });
}

struct Message {
  at::Tensor data;
  int peer;
  bool is_sent;
  ncclComm_t communicator;
  c10::Stream stream;
};
std::vector<Message> messages_in_group;

// Outside a group, two ranks that both send first would wait for each other.
ncclResult_t add_message(Message message) {
  if (aborted_in_group < 0) return ncclInvalidUsage;
  messages_in_group.push_back(std::move(message));
  return ncclSuccess;
}

ncclResult_t exchange(const std::vector<Message>& messages) {
  const auto work = [messages, requests = std::vector<MPI_Request>()]() mutable {
    for (size_t i = requests.size(); i < messages.size(); ++i) {
      const auto& [data, peer, is_sent, communicator, stream] = messages[i];
      const auto post = [&](auto function) {
        return function(data.data_ptr(), static_cast<int>(data.nbytes()), MPI_BYTE, peer, 0,
                        communicator->ranks.get(), &requests.emplace_back());
      };
      riata::check_mpi(is_sent ? post(MPI_Isend) : post(MPI_Irecv), "posting a message");
    }
    int done = 0;
    riata::check_mpi(
        MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
        "MPI_Testall");
    return done != 0;
  };
  return begin_call(messages.front().communicator,
                    [work, stream = messages.front().stream] { enqueue(stream, work); });
}

}  // namespace

std::unique_ptr<riata::Collectives> make_ring(const riata::World& world) asm(
    "__wrap__ZN5riata9make_ringERKNS_5WorldE");
std::unique_ptr<riata::Collectives> make_ring(const riata::World& world) {
  install_streams();
  return riata::make_nccl(world, at::kCPU);
}

}  // namespace emulation

using emulation::transfer;
using emulation::view;

// NOLINTBEGIN(readability-identifier-naming): NCCL's names

ncclResult_t ncclGetVersion(int* version) {
  *version = 0;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) { return "The stand-in says so"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  riata::check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &id->maker), "MPI_Comm_rank");
  return ncclSuccess;
}

// All of the job's ranks make their communicators at the same time.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  *made = new ncclComm{riata::Communicator::split(MPI_COMM_WORLD, id.maker, rank),
                       "nccl-" + std::to_string(emulation::made_so_far++)};
  ++emulation::alive;
  if (const auto log = riata::environment_variable("NCCL_DEBUG_FILE")) {
    std::ofstream(*log, std::ios::app)
        << "host:1:1 [0] NCCL INFO Using network "
        << riata::environment_variable("NCCL_NET").value_or("Socket") << '\n';
  }
  if (config->blocking != 0 || (*made)->ranks.size() != size) return ncclInvalidUsage;
  return emulation::begin_call(*made, [] {});
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  const std::scoped_lock lock(emulation::state_mutex());
  *state = communicator->pending ? ncclInProgress : communicator->error;
  if (communicator->pending) std::exchange(communicator->pending, {})();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t communicator) {
  return emulation::begin_call(communicator, [] {});
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (communicator->pending) return ncclInvalidUsage;
  delete communicator;
  --emulation::alive;
  return ncclSuccess;
}

// Outside a group, an abort may wait for another communicator's kernel.
ncclResult_t ncclCommAbort(ncclComm_t /*communicator*/) {
  if (emulation::aborted_in_group < 0) return ncclInvalidUsage;
  ++emulation::aborted_in_group;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  emulation::aborted_in_group = 0;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (const int count = std::exchange(emulation::aborted_in_group, -1); count > 0) {
    fmt::print(stderr, "emulated NCCL: aborted {} of {}\n", count, emulation::alive);
  }
  const auto messages = std::exchange(emulation::messages_in_group, {});
  return messages.empty() ? ncclSuccess : emulation::exchange(messages);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, c10::Stream stream) {
  return emulation::add_message({view(input, count, type), peer, true, communicator, stream});
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t communicator, c10::Stream stream) {
  return emulation::add_message({view(output, count, type), peer, false, communicator, stream});
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*sum*/, ncclComm_t communicator, c10::Stream stream) {
  return transfer(communicator, stream, view(input, count, type),
                  [=](const at::Tensor& all) { view(output, count, type).copy_(all.sum(0)); });
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t shard, ncclDataType_t type,
                               ncclRedOp_t /*sum*/, ncclComm_t communicator, c10::Stream stream) {
  const auto length = static_cast<int64_t>(shard);
  const int64_t first = communicator->ranks.rank() * length;
  return transfer(communicator, stream, view(input, shard * communicator->ranks.size(), type),
                  [=](const at::Tensor& all) {
                    view(output, shard, type).copy_(all.narrow(1, first, length).sum(0));
                  });
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t shard, ncclDataType_t type,
                           ncclComm_t communicator, c10::Stream stream) {
  return transfer(communicator, stream, view(input, shard, type), [=](const at::Tensor& all) {
    view(output, all.numel(), type).copy_(all.flatten());
  });
}

// NOLINTEND(readability-identifier-naming)
