// What the collectives' own tests can't show, since there the caller's work is never put off.

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "cluster/world.h"
#include "comm/backends.h"
#include "comm/streams.h"
#include "emulation/streams.h"

namespace riata {
namespace {

void queue_kernel(const std::function<void()>& kernel) {
  emulation::enqueue(current_stream(at::kCPU), [kernel] {
    kernel();
    return true;
  });
}

TEST(Nccl, FollowsTheKernelsBeforeItAndHoldsUpThoseAfterItsWait) {
  const World world;
  const std::unique_ptr<Collectives> nccl = make_ring(world);
  const at::Tensor values = at::zeros({5});
  const at::Tensor seen = at::zeros({5});
  // Only the transfer's stream is waited for, so only its event can make this kernel run.
  queue_kernel([&] { values.fill_(2); });
  const Transfer sum = nccl->all_reduce(values);
  const std::unique_ptr<Collectives> other = make_ring(world);
  static_cast<void>(make_ring(world));  // closing one waits for the stream
  EXPECT_TRUE(values.equal(at::full({5}, 2.0 * world.size())));

  sum.wait();
  queue_kernel([&] { values.add_(1); });
  other->all_reduce(values).wait();
  queue_kernel([&] { seen.copy_(values); });
  EXPECT_EQ(seen.sum().item<float>(), 0);
  nccl->synchronize();
  EXPECT_TRUE(seen.equal(at::full({5}, (2.0 * world.size() + 1) * world.size())));
}

TEST(Nccl, KeepsTwoCommunicatorsInOneOrder) {
  const World world;
  const std::array communicators{make_ring(world), make_ring(world)};
  const std::array values{at::full({3}, 1.0), at::full({3}, 2.0)};
  const std::array transfers{communicators[0]->all_reduce(values[0]),
                             communicators[1]->all_reduce(values[1])};
  // Ranks that wait in different orders would otherwise run them in different orders.
  for (const int i : {world.rank() % 2, 1 - world.rank() % 2}) {
    transfers.at(i).wait();
    EXPECT_TRUE(values.at(i).equal(at::full({3}, (i + 1.0) * world.size())));
  }
}

}  // namespace
}  // namespace riata
