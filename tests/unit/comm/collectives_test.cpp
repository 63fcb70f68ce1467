// Every rank runs every test. CTest starts one rank, and tests/test_collectives.py several.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "cluster/session.h"
#include "comm/backends.h"
#include "comm/gpus.h"
#include "comm/ring.h"
#include "comm/setup.h"

namespace riata {
namespace {

using Flags = std::vector<std::string>;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const World* world = nullptr;

constexpr int64_t kChunk = RingSchedule::kChunkBytes / sizeof(float);

// Any rank can work out any other's input. Sums of these are exact even in bf16.
at::Tensor integers(int64_t length, int rank, uint64_t seed) {
  return at::randint(-8, 9, {length}, at::detail::createCPUGenerator((seed * 1000) + rank),
                     at::kFloat);
}

at::Tensor reals(int64_t length, int rank, uint64_t seed) {
  return at::randn({length}, at::detail::createCPUGenerator((seed * 1000) + rank), at::kFloat);
}

at::Tensor sum_over_ranks(decltype(integers) input, int64_t length, uint64_t seed) {
  at::Tensor sum = at::zeros({length}, at::kDouble);
  for (int rank = 0; rank < world->size(); ++rank) sum += input(length, rank, seed);
  return sum;
}

at::Tensor own_slice(const at::Tensor& whole) {
  const int64_t length = whole.numel() / world->size();
  return whole.narrow(0, world->rank() * length, length);
}

bool same_on_all_ranks(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu();
  const std::string bits(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  return world->broadcast(bits) == bits;
}

std::unique_ptr<Collectives> on_cpu(const Flags& flags) {
  return make_collectives({Options(flags)}, *world, at::kCPU);
}

// The parameter is a device and a back end, such as "cpu_ring".
class Backend : public ::testing::TestWithParam<std::string> {
 protected:
  struct Check {
    at::Tensor actual;
    at::Tensor expected;
    Transfer transfer;
  };

  void SetUp() override {
    const std::string kind = GetParam().substr(0, GetParam().find('_'));
    const std::string backend = GetParam().substr(kind.size() + 1);
    if (kind == "cuda" && !kWithCuda) GTEST_SKIP() << "built without CUDA";
    if (kind == "cuda" && world->any(count_visible_gpus() == 0)) GTEST_SKIP() << "no GPU";
    const Options options(
        {"--device", kind, "--collectives", backend == "staged" ? "ring" : backend});
    device_ = choose_device({options}, *world);
    collectives_ = backend == "staged" ? make_staged_ring(*world, device_)
                                       : make_collectives({options}, *world, device_);
  }

  Check all_reduce(int64_t length, at::ScalarType type, uint64_t seed) {
    const at::Tensor whole = integers(length, world->rank(), seed).to(device_, type);
    return {whole, sum_over_ranks(integers, length, seed), collectives_->all_reduce(whole)};
  }

  Check reduce_scatter(int64_t length, at::ScalarType type, uint64_t seed, bool in_place) {
    const int64_t total = length * world->size();
    const at::Tensor whole = integers(total, world->rank(), seed).to(device_, type);
    const at::Tensor shard = in_place ? own_slice(whole) : at::full({length}, 99, whole.options());
    return {shard, own_slice(sum_over_ranks(integers, total, seed)),
            collectives_->reduce_scatter(whole, shard)};
  }

  Check all_gather(int64_t length, at::ScalarType type, uint64_t seed, bool in_place) {
    const at::Tensor expected = integers(length * world->size(), 0, seed);
    const at::Tensor whole = at::full({expected.numel()}, 99, at::device(device_).dtype(type));
    const at::Tensor shard = in_place ? own_slice(whole) : at::empty({length}, whole.options());
    shard.copy_(own_slice(expected));
    return {whole, expected, collectives_->all_gather(whole, shard)};
  }

  static bool holds(const Check& check) {
    return check.actual.cpu().to(at::kDouble).equal(check.expected.to(at::kDouble));
  }

  static bool holds_after_wait(const Check& check) {
    check.transfer.wait();
    return holds(check);
  }

  at::Device device_ = at::kCPU;
  std::unique_ptr<Collectives> collectives_;
};

TEST_P(Backend, GivesExactResultsInEveryType) {
  for (const at::ScalarType type : {at::kDouble, at::kFloat, at::kBFloat16, at::kHalf}) {
    for (const int64_t length : {0, 1, 2, 7, 1001, 40'009}) {
      SCOPED_TRACE(fmt::format("{} of {}", length, c10::toString(type)));
      EXPECT_TRUE(holds_after_wait(all_reduce(length, type, 1)));
      for (const bool in_place : {false, true}) {
        EXPECT_TRUE(holds_after_wait(reduce_scatter(length, type, 2, in_place)));
        EXPECT_TRUE(holds_after_wait(all_gather(length, type, 3, in_place)));
      }
    }
  }
}

// Runs are empty, short or of several chunks, and ranks differ in their longest.
TEST_P(Backend, ExchangesUnevenRuns) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const auto run = [&](int from, int to) {
      std::mt19937 random(seed * 100 + from * 10L + to);
      const std::array<int64_t, 4> lengths{0, 3, 1001, 5 * kChunk + 7};
      return integers(seed == 0 ? 0 : lengths.at(random() % 4), from * 10 + to, seed);
    };
    std::vector<at::Tensor> inputs, outputs;
    std::vector<int64_t> sent, received;
    for (int peer = 0; peer < world->size(); ++peer) {
      sent.push_back(inputs.emplace_back(run(world->rank(), peer)).numel());
      received.push_back(outputs.emplace_back(run(peer, world->rank())).numel());
    }
    const at::Tensor input =
        at::cat(inputs).to(device_, seed % 2 == 0 ? at::kFloat : at::kBFloat16);
    const at::Tensor expected = at::cat(outputs);
    const at::Tensor output = at::full(expected.sizes(), 99, input.options());
    EXPECT_TRUE(holds_after_wait(
        {output, expected, collectives_->all_to_all(input, output, sent, received)}));
  }
}

TEST_P(Backend, WaitingForOneTransferCompletesTheEarlierOnes) {
  std::mt19937 random(7);
  std::vector<Check> checks;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const auto length = static_cast<int64_t>(random() % (1U << (random() % 17)));
    const bool in_place = random() % 2 == 0;
    const auto kind = random() % 3;
    checks.push_back(kind == 0   ? all_reduce(length, at::kFloat, seed)
                     : kind == 1 ? reduce_scatter(length, at::kFloat, seed, in_place)
                                 : all_gather(length, at::kFloat, seed, in_place));
  }
  // Ranks needn't wait at the same places.
  checks[(world->rank() * 7) % 40].transfer.wait();
  checks.back().transfer.wait();
  collectives_->synchronize();
  for (const Check& check : checks) EXPECT_TRUE(holds(check));
  checks.front().transfer.wait();
  Transfer().wait();
}

TEST_P(Backend, RoundsAlikeOnAllRanksAndInEveryRun) {
  for (const int64_t length : {1001, 100'003}) {
    const at::Tensor first = reals(length, world->rank(), 5).to(device_);
    const at::Tensor second = first.clone();
    collectives_->all_reduce(first).wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(world->rank()));
    collectives_->all_reduce(second).wait();
    EXPECT_TRUE(first.equal(second));
    EXPECT_TRUE(same_on_all_ranks(first));
    EXPECT_TRUE(first.cpu().to(at::kDouble).allclose(sum_over_ranks(reals, length, 5), 0, 1e-5));
  }
}

TEST_P(Backend, HoldsTensorsExactlyUntilTheWait) {
  const at::Tensor whole = at::zeros({100'000}, device_);
  const Transfer transfer = collectives_->all_reduce(whole);
  EXPECT_GT(whole.use_count(), 1U);
  transfer.wait();
  EXPECT_EQ(whole.use_count(), 1U);
  EXPECT_EQ(whole.storage().use_count(), 1U);
  EXPECT_EQ(whole._version(), at::zeros({1}, device_)._version());
}

INSTANTIATE_TEST_SUITE_P(, Backend,
                         ::testing::Values("cpu_ring", "cpu_staged", "cpu_delayed", "cuda_auto",
                                           "cuda_ring", "cuda_delayed"),
                         [](const auto& test) { return test.param; });

class Chunks : public Backend {};

TEST_P(Chunks, CoverEveryElementOnce) {
  // The longest has more columns than there are lanes.
  for (const int64_t length : {kChunk, kChunk + 1, (5 * kChunk) - 3}) {
    SCOPED_TRACE(length);
    EXPECT_TRUE(holds_after_wait(all_reduce((length * world->size()) - 1, at::kFloat, 1)));
    EXPECT_TRUE(holds_after_wait(reduce_scatter(length, at::kFloat, 2, false)));
    EXPECT_TRUE(holds_after_wait(all_gather(length, at::kFloat, 3, false)));
  }
}

INSTANTIATE_TEST_SUITE_P(, Chunks, ::testing::Values("cpu_ring", "cuda_auto"),
                         [](const auto& test) { return test.param; });

// Needs 4 GiB a rank, so it runs only when asked for by name.
TEST(Ring, DISABLED_CarriesSegmentsOverTwoGiB) {
  const int64_t length = ((int64_t{1} << 29) + 5) * world->size();
  const at::Tensor whole = at::full({length}, world->rank() + 1, at::kFloat);
  whole[length - 1] = 1000;
  make_ring(*world)->all_reduce(whole).wait();
  const int sum = world->size() * (world->size() + 1) / 2;
  EXPECT_EQ(whole.slice(0, 0, -1).min().item<float>(), sum);
  EXPECT_EQ(whole.slice(0, 0, -1).max().item<float>(), sum);
  EXPECT_EQ(whole[length - 1].item<float>(), 1000 * world->size());
}

TEST(Ring, ProgressesUnattendedOnceItsInputIsReady) {
  Ring ring(*world);
  std::vector<int64_t> all(world->size());
  int64_t mine = -1;
  std::atomic<bool> ready = false;
  const uint64_t ticket = ring.submit({.gathers = true,
                                       .whole = reinterpret_cast<std::byte*>(all.data()),
                                       .shard = reinterpret_cast<std::byte*>(&mine),
                                       .count = all.size(),
                                       .element_size = sizeof mine},
                                      [&] { return ready.load(); });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_FALSE(ring.done(ticket));
  mine = 100 + world->rank();
  ready = true;
  while (!ring.done(ticket)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(all, world->all_gather(mine));
}

TEST(Ring, ServesItsPeersBeforeItCloses) {
  const at::Tensor whole = integers(kChunk, world->rank(), 1);
  {
    const auto ring = make_ring(*world);
    const Transfer transfer = ring->all_reduce(whole);
    if (world->is_root()) transfer.wait();
  }
  EXPECT_TRUE(whole.to(at::kDouble).equal(sum_over_ranks(integers, kChunk, 1)));
}

TEST(Collectives, RefuseTensorsThatDoNotFit) {
  const auto ring = make_ring(*world);
  const at::Tensor whole = at::zeros({4 * world->size() + 1});
  const at::Tensor fitting = whole.slice(0, 0, -1);
  EXPECT_THROW(ring->all_reduce(at::zeros({2, 2})), std::invalid_argument);
  EXPECT_THROW(ring->all_reduce(whole.slice(0, 0, 4, 2)), std::invalid_argument);
  EXPECT_THROW(ring->all_reduce(whole.to(at::kLong)), std::invalid_argument);
  EXPECT_THROW(ring->all_gather(whole, at::zeros({4})), std::invalid_argument);
  EXPECT_THROW(ring->all_gather(fitting, at::zeros({4}, at::kHalf)), std::invalid_argument);
  EXPECT_THROW(ring->reduce_scatter(fitting, whole.slice(0, 1, 5)), std::invalid_argument);
}

TEST(Compression, NarrowsOnlyFp32Sums) {
  if (world->size() == 1) GTEST_SKIP() << "one rank sends nothing";
  const int64_t length = int64_t{1000} * world->size();
  const at::Tensor input = reals(length, world->rank(), 9);
  const at::Tensor exact = sum_over_ranks(reals, length, 9);
  const auto error = [](const at::Tensor& actual, const at::Tensor& expected) {
    return actual.sub(expected).norm().div(expected.norm()).item<double>();
  };
  for (const auto& [name, wire, epsilon] :
       {std::tuple("fp16", at::kHalf, 0x1p-10), std::tuple("bf16", at::kBFloat16, 0x1p-7)}) {
    const auto collectives = on_cpu(Flags{"--gradient-compression", name});
    const at::Tensor summed = input.clone();
    const at::Tensor shard = at::empty({1000});
    const at::Tensor statistics = input.to(at::kDouble);
    const at::Tensor gathered = input.clone();
    collectives->all_reduce(summed);
    collectives->reduce_scatter(input.clone(), shard);
    collectives->all_reduce(statistics);
    collectives->all_gather(gathered, own_slice(gathered)).wait();
    EXPECT_TRUE(summed.equal(summed.to(wire).to(at::kFloat)));
    EXPECT_TRUE(shard.equal(shard.to(wire).to(at::kFloat)));
    EXPECT_TRUE(same_on_all_ranks(summed));
    EXPECT_LT(error(summed, exact), epsilon);
    EXPECT_LT(error(shard, own_slice(exact)), epsilon);
    EXPECT_LT(error(statistics, exact), 1e-15);
    EXPECT_TRUE(gathered.slice(0, 0, 1000).equal(reals(length, 0, 9).slice(0, 0, 1000)));
  }
}

TEST(Delayed, ExposesAMissingWait) {
  const auto delayed = on_cpu(Flags{"--collectives", "delayed"});
  const int64_t ranks = world->size();
  const auto nans = [](const at::Tensor& tensor) { return tensor.isnan().sum().item<int64_t>(); };
  const at::Tensor gradients = at::zeros({3 * ranks});
  const at::Tensor shard = at::zeros({3});
  const at::Tensor weights = at::zeros({3 * ranks});
  delayed->reduce_scatter(gradients, shard);
  const Transfer gather = delayed->all_gather(weights, own_slice(weights));
  EXPECT_EQ(nans(shard), 3);
  EXPECT_EQ(nans(weights), 3 * (ranks - 1));
  EXPECT_EQ(nans(own_slice(weights)), 0);

  gradients.fill_(1);
  gather.wait();
  EXPECT_TRUE(shard.equal(at::full({3}, ranks, at::kFloat)));
  EXPECT_EQ(nans(weights), 0);
  EXPECT_EQ(nans(gradients), 3 * ranks);
}

TEST(Setup, RefusesNcclOnCpus) {
  EXPECT_THAT([] { on_cpu(Flags{"--collectives", "nccl"}); },
              ThrowsMessage<InputError>(HasSubstr("needs GPUs")));
}

TEST(Setup, UsesTheCpuOnlyWhereThereIsNoGpu) {
  if (world->any(count_visible_gpus() > 0)) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_TRUE(choose_device({Options(Flags{"--device", "auto"})}, *world).is_cpu());
  EXPECT_THAT([] { choose_device({Options(Flags{"--device", "cuda"})}, *world); },
              ThrowsMessage<InputError>(HasSubstr("no NVIDIA GPU is visible")));
}

}  // namespace
}  // namespace riata

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  int failed = 0;
  const int code = riata::run_in_world([&](const riata::World& world) {
    riata::world = &world;
    failed = RUN_ALL_TESTS();
  });
  return code != 0 ? code : failed;
}
