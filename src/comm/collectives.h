#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace riata {

class Collectives;

// A handle to a collective in flight. It must not outlive the Collectives that made it.
class Transfer {
 public:
  Transfer() = default;

  // Completes this transfer and all earlier ones, and lets go of their tensors. With NCCL only
  // the current stream waits, not the host. Does nothing if the handle is empty or done.
  void wait() const;

 private:
  friend class Collectives;
  Transfer(Collectives* owner, uint64_t ticket) : owner_(owner), ticket_(ticket) {}

  Collectives* owner_ = nullptr;
  uint64_t ticket_ = 0;
};

// One call, as a back end sees it.
struct Collective {
  enum class Kind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kAllToAll };

  Kind kind;
  at::Tensor whole;
  at::Tensor shard;  // undefined for kAllReduce
  // For kAllToAll, from `whole` into `shard`: the elements for each rank, and those from each.
  std::vector<int64_t> sent, received;

  [[nodiscard]] const at::Tensor& input() const { return kind == Kind::kAllGather ? shard : whole; }
  [[nodiscard]] const at::Tensor& output() const {
    return kind == Kind::kReduceScatter || kind == Kind::kAllToAll ? shard : whole;
  }
};

// Asynchronous sums, gathers and exchanges over all ranks, with the same bits on every rank and in
// every run.
//
// Tensors are flat and contiguous, in fp64, fp32, bf16 or fp16. All ranks issue the same calls in
// the same order, each from one thread. A transfer starts after the work already queued on the
// current stream. Until it has been waited for, it keeps its tensors alive, and nothing else, not
// even another transfer, may write them or read its output.
class Collectives {
 public:
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  // Sums `whole`, of any length, in place.
  Transfer all_reduce(at::Tensor whole);

  // For these two, `whole` is size() times as long as `shard`, and `shard` is either this rank's
  // slice of `whole` or separate memory. reduce_scatter leaves the rest of `whole` undefined.
  Transfer reduce_scatter(at::Tensor whole, at::Tensor shard);
  Transfer all_gather(at::Tensor whole, at::Tensor shard);

  // Each rank gets its run of `input`, and what each sends lies in `output`, in the ranks' order.
  // The two are separate memory.
  Transfer all_to_all(at::Tensor input, at::Tensor output, std::vector<int64_t> sent,
                      std::vector<int64_t> received);

  // All-to-alls that only two ranks join. Each pair must meet them in the same order.
  Transfer send(const at::Tensor& input, int to) { return swap(input, input.narrow(0, 0, 0), to); }
  Transfer receive(const at::Tensor& output, int from) {
    return swap(output.narrow(0, 0, 0), output, from);
  }
  Transfer swap(at::Tensor input, at::Tensor output, int peer);

  Transfer issue(Collective collective);

  // Blocks the host until the current stream is done, and ends the job if NCCL has failed
  // meanwhile. Does nothing on a CPU.
  virtual void synchronize() = 0;

 protected:
  using Finish = std::function<void()>;

  Collectives(int rank, int size) : rank_(rank), size_(size) {}

  // Begins a collective and returns what completes it. These are called once each, in order.
  virtual Finish start(const Collective& collective) = 0;

 private:
  friend class Transfer;

  struct Pending {
    Collective collective;
    Finish finish;
  };

  void finish_through(uint64_t ticket);

  int rank_;
  int size_;
  uint64_t finished_ = 0;
  std::deque<Pending> pending_;
};

// For a group of one rank.
std::unique_ptr<Collectives> make_alone();

}  // namespace riata
