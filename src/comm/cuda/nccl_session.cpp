#include "comm/cuda/nccl_session.h"

#include <mpi.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "cluster/progress.h"
#include "cluster/session.h"
#include "comm/streams.h"

namespace riata {
namespace {

constexpr double kSecondsBetweenLooks = 0.2;
constexpr std::chrono::seconds kTimeToAbort{2};
constexpr const char* kTransfer = "An NCCL transfer";

std::string place_of_this_rank() {
  int rank = 0;
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
  return fmt::format("rank {} on {}", rank, World::host_name());
}

}  // namespace

std::shared_ptr<NcclSession> NcclSession::share(c10::Device device) {
  static std::weak_ptr<NcclSession> existing;
  std::shared_ptr<NcclSession> session = existing.lock();
  if (!session) existing = session = std::make_shared<NcclSession>(device);
  return session;
}

NcclSession::NcclSession(c10::Device device)
    : stream_(side_stream(device, /*high_priority=*/true)), place_(place_of_this_rank()) {
  // NCCL would take each algorithm's buffers at its first use, after the estimate has been made.
  if (setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0) != 0) throw Error("setenv failed");
  watcher_ = std::jthread([this](const std::stop_token& stop) {
    while (sleep_unless_stopped(stop, kSecondsBetweenLooks)) poll(kTransfer);
  });
}

ncclComm_t NcclSession::open(const World& world) {
  ncclUniqueId id{};
  if (world.is_root()) call("ncclGetUniqueId", [&] { return ncclGetUniqueId(&id); });
  check_mpi(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, world.communicator()), "MPI_Bcast");
  // Only a non-blocking communicator can always be aborted.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t created = nullptr;
  const ncclResult_t result =
      ncclCommInitRankConfig(&created, world.size(), id, world.rank(), &config);
  if (created != nullptr) {
    const std::scoped_lock lock(mutex_);
    communicators_.push_back(created);
  }
  call("ncclCommInitRankConfig", [&] { return result; });
  return created;
}

void NcclSession::close(ncclComm_t communicator) {
  await(stream_);
  call("ncclCommFinalize", [&] { return ncclCommFinalize(communicator); });
  {
    const std::scoped_lock lock(mutex_);
    std::erase(communicators_, communicator);
  }
  call("ncclCommDestroy", [&] { return ncclCommDestroy(communicator); });
}

void NcclSession::abort_all() {
  const std::scoped_lock lock(mutex_);
  abort_listed();
}

void NcclSession::call(const char* name, const std::function<ncclResult_t()>& function) {
  std::unique_lock listed(mutex_);
  std::unique_lock calling(*calling_);
  // The call may be held up in CUDA, and the watcher must be free to look.
  listed.unlock();
  const ncclResult_t result = function();
  calling.unlock();
  listed.lock();
  check(result, name);
  listed.unlock();
  while (poll(name)) let_others_progress();
}

void NcclSession::await(c10::Stream stream) {
  const Waiting waiting("the GPU and its NCCL transfers");
  // The last poll follows the end, since a kernel that has been aborted ends too.
  for (bool done = false; !done; let_others_progress()) {
    done = stream.query();
    poll(kTransfer);
  }
}

bool NcclSession::poll(const char* name) {
  const std::scoped_lock lock(mutex_);
  bool in_progress = false;
  for (ncclComm_t communicator : communicators_) {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator, &state), "ncclCommGetAsyncError");
    check(state, name);
    in_progress = in_progress || state == ncclInProgress;
  }
  return in_progress;
}

// A peer may be held up in MPI until this rank lets MPI make progress.
void NcclSession::let_others_progress() {
  int found = 0;
  check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE),
            "MPI_Iprobe");
  std::this_thread::yield();
}

void NcclSession::check(ncclResult_t result, const char* name) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  log::write_error(fmt::format(
      "{} failed: {}. {} ({}; NCCL_DEBUG=WARN shows more). The same command resumes from the "
      "newest checkpoint",
      name, ncclGetErrorString(result), ncclGetLastError(nullptr), place_));
  abort_listed();
  end_job();
}

// As one group, since an abort waits for the GPU, which another communicator's kernel may hold.
// Nothing is left to do about a failure here, and it isn't waited for long.
void NcclSession::abort_listed() {
  std::packaged_task abort([all = std::exchange(communicators_, {}), calling = calling_] {
    const std::scoped_lock lock(*calling);
    static_cast<void>(ncclGroupStart());
    for (ncclComm_t communicator : all) static_cast<void>(ncclCommAbort(communicator));
    static_cast<void>(ncclGroupEnd());
  });
  const std::future<void> aborted = abort.get_future();
  std::thread(std::move(abort)).detach();
  static_cast<void>(aborted.wait_for(kTimeToAbort));
}

}  // namespace riata
