// ring_benchmark CALLS:BYTES...: times the ring and MPI_Allreduce in turn, for benchmarks/ring.py.
// Both sum the same fp32 buffer in place, as blocking calls.
#include <ATen/ops/zeros.h>
#include <fmt/format.h>
#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "cluster/session.h"
#include "comm/backends.h"

namespace riata {
namespace {

// The slowest rank's mean, after one call to warm up.
template <typename Call>
double seconds_a_call(const World& world, int64_t calls, const Call& call) {
  call();
  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < calls; ++i) call();
  const std::chrono::nanoseconds took = std::chrono::steady_clock::now() - start;
  return 1e-9 * static_cast<double>(world.max(took.count())) / static_cast<double>(calls);
}

void compare(const World& world, Collectives& ring, int64_t calls, int64_t bytes) {
  const at::Tensor values = at::zeros({bytes / 4}, at::kFloat);
  const auto by_ring = [&] { ring.all_reduce(values).wait(); };
  const auto by_mpi = [&, data = values.data_ptr(), count = static_cast<int>(values.numel())] {
    check_mpi(MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, world.communicator()),
              "MPI_Allreduce");
  };
  for (int pair = 0; pair < 5; ++pair) {
    const double mpi_seconds = seconds_a_call(world, calls, by_mpi);
    const double ring_seconds = seconds_a_call(world, calls, by_ring);
    if (world.is_root()) {
      fmt::print("time mpi {0} {1}\ntime ring {0} {2}\n", bytes, mpi_seconds, ring_seconds);
    }
  }
}

}  // namespace
}  // namespace riata

int main(int argc, char** argv) {
  const std::vector<std::string> cases(argv + 1, argv + argc);
  return riata::run_in_world([&](const riata::World& world) {
    const auto ring = riata::make_ring(world);
    for (const std::string& each : cases) {
      riata::compare(world, *ring, std::stoll(each), std::stoll(each.substr(each.find(':') + 1)));
    }
  });
}
