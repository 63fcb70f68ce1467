#include "store/exchange.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <stdexcept>
#include <thread>

#include "base/error.h"
#include "cluster/progress.h"

namespace riata {
namespace {

constexpr int kRequestTag = 1;
constexpr int kReplyTag = 2;
constexpr size_t kMaxReplyBytes = 4 << 20;

// A waiting rank polls this often before it starts to sleep between polls.
constexpr int kEagerPolls = 200;
constexpr std::chrono::microseconds kNap{100};

}  // namespace

FileExchange::FileExchange(const World& world, LocalRead read)
    : world_(&world),
      communicator_(Communicator::duplicate(world.communicator())),
      read_(std::move(read)) {}

void FileExchange::serve(const std::function<void()>& work) {
  world_->together([&] {
    serving_ = true;
    std::exception_ptr failure;
    try {
      work();
    } catch (const std::exception&) {
      failure = std::current_exception();  // The others may still need this rank's files.
    }
    MPI_Request all_done = MPI_REQUEST_NULL;
    check_mpi(MPI_Ibarrier(communicator_.get(), &all_done), "MPI_Ibarrier");
    wait(all_done);
    serving_ = false;
    if (failure) std::rethrow_exception(failure);
  });
}

bool FileExchange::fetch(int holder, Request request, std::span<std::byte> out) {
  if (!serving_) throw std::logic_error("another rank's file was read outside Files::serve");
  for (; !out.empty(); out = out.subspan(request.size), request.offset += request.size) {
    request.size = std::min(out.size(), kMaxReplyBytes);
    // The receive is posted first, so that the holder's send can never wait for this rank.
    MPI_Request reply = MPI_REQUEST_NULL;
    MPI_Request sent = MPI_REQUEST_NULL;
    check_mpi(MPI_Irecv(out.data(), static_cast<int>(request.size), MPI_BYTE, holder, kReplyTag,
                        communicator_.get(), &reply),
              "MPI_Irecv");
    check_mpi(MPI_Isend(&request, sizeof request, MPI_BYTE, holder, kRequestTag,
                        communicator_.get(), &sent),
              "MPI_Isend");
    wait(sent);
    const MPI_Status status = wait(reply);
    int received = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &received), "MPI_Get_count");
    if (received == 0) return false;
  }
  return true;
}

bool FileExchange::answer_requests() {
  // At most one for each other rank, so that this rank's own work goes on.
  for (int answered = 0; answered < communicator_.size(); ++answered) {
    int found = 0;
    MPI_Status status;
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, kRequestTag, communicator_.get(), &found, &status),
              "MPI_Iprobe");
    if (found == 0) return answered > 0;
    Request request;
    check_mpi(MPI_Recv(&request, sizeof request, MPI_BYTE, status.MPI_SOURCE, kRequestTag,
                       communicator_.get(), MPI_STATUS_IGNORE),
              "MPI_Recv");
    reply_.resize(std::max<size_t>(reply_.size(), request.size));
    try {
      read_(request, std::span(reply_).first(request.size));
    } catch (const Error&) {
      request.size = 0;  // An empty reply makes the rank that asked report the failure.
    }
    check_mpi(MPI_Send(reply_.data(), static_cast<int>(request.size), MPI_BYTE, status.MPI_SOURCE,
                       kReplyTag, communicator_.get()),
              "MPI_Send");
  }
  return true;
}

void FileExchange::answer_until(const std::function<bool()>& done) {
  for (int idle_polls = 0; !done();) {
    idle_polls = answer_requests() ? 0 : std::min(idle_polls + 1, kEagerPolls);
    if (idle_polls == kEagerPolls) std::this_thread::sleep_for(kNap);
  }
}

MPI_Status FileExchange::wait(MPI_Request& pending) {
  const Waiting waiting("another rank's file");
  MPI_Status status;
  answer_until([&] {
    int done = 0;
    check_mpi(MPI_Test(&pending, &done, &status), "MPI_Test");
    return done != 0;
  });
  return status;
}

}  // namespace riata
