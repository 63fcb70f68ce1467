#pragma once

#include <c10/core/Stream.h>
#include <nccl.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cluster/world.h"

namespace riata {

// What all of a process's NCCL communicators share: a stream, and their fate.
//
// On one stream their kernels run in the order of the calls, which is the same on every rank. On
// two, ranks could each start another communicator's kernel first, and wait for each other.
//
// An error on any of them ends the job from wherever it is seen, since unwinding would wait for
// the GPU. A thread watches too, because the host also waits where it can't poll: in MPI, or in
// CUDA once its queue of launches is full.
class NcclSession {
 public:
  // The one that exists, if any does.
  static std::shared_ptr<NcclSession> share(c10::Device device);
  explicit NcclSession(c10::Device device);

  [[nodiscard]] c10::Stream stream() const { return stream_; }

  // Both are collective.
  ncclComm_t open(const World& world);
  void close(ncclComm_t communicator);
  // For when the peers may never answer. It ends the kernels that wait for them.
  void abort_all();

  // Returns once the call has taken effect. A non-blocking one may return before its kernel is on
  // the stream, and nothing else may be called or recorded until it is.
  void call(const char* name, const std::function<ncclResult_t()>& function);
  // Polls, since cudaStreamSynchronize would never return if a peer died.
  void await(c10::Stream stream);

 private:
  // Returns whether a call is still in progress.
  bool poll(const char* name);
  static void let_others_progress();
  // These two need `mutex_`. A failure keeps it for good, which stops every other thread here.
  void check(ncclResult_t result, const char* name);
  void abort_listed();

  c10::Stream stream_;
  std::string place_;  // for messages
  std::mutex mutex_;
  std::vector<ncclComm_t> communicators_;
  // A communicator must not be aborted inside a call. An abort may outlive the session.
  std::shared_ptr<std::mutex> calling_ = std::make_shared<std::mutex>();
  std::jthread watcher_;
};

}  // namespace riata
