#pragma once

#include <mpi.h>

#include <cstddef>
#include <span>
#include <vector>

namespace riata {

// Sets sum[i] = left[i] + right[i] for `count` elements. `sum` may be `left` or `right`.
using AddFunction = void (*)(void* sum, const void* left, const void* right, size_t count);

// A collective on raw memory. An allreduce both reduces and gathers, and has no shard.
struct RingJob {
  bool reduces = false;
  bool gathers = false;
  std::byte* whole = nullptr;
  std::byte* shard = nullptr;
  size_t count = 0;  // elements in `whole`
  size_t element_size = 0;
  AddFunction add = nullptr;
  // An all-to-all has only these, by rank.
  std::vector<std::span<std::byte>> sent, received;
};

// One send and one receive. If `sum` is set, left + right is stored there once both are done.
struct Hop {
  int to = MPI_PROC_NULL;
  int from = MPI_PROC_NULL;
  std::span<const std::byte> sent;
  std::span<std::byte> received;
  std::byte* sum = nullptr;
  const std::byte* left = nullptr;
  const std::byte* right = nullptr;
};

// Works out which messages a rank exchanges for a job.
//
// The buffer is one segment per rank, and column c is chunk c of every segment. Each column goes
// round the ring on its own, once to be summed and once to be gathered, so a chunk is passed on
// while it is still in cache, and no message nears MPI's 2 GiB limit. The order of the additions
// is fixed, and every sum is either made on one rank or made alike on all. In an all-to-all, hop
// i goes straight to the rank i + 1 places on.
class RingSchedule {
 public:
  static constexpr size_t kChunkBytes = size_t{1} << 20;  // at most
  // Latency dominates a shorter allreduce, so it takes the fewer hops of recursive doubling.
  static constexpr size_t kShortBytes = size_t{32} << 10;

  RingSchedule(const RingJob& job, int rank, int size);

  [[nodiscard]] size_t columns() const { return columns_; }
  [[nodiscard]] int hops() const { return hops_; }  // in each column

  // Makes the local copy, if any, that has to precede a column's first hop.
  void prepare(size_t column) const;

  // `scratch` holds kChunkBytes, and is the hop's until it is done.
  Hop hop(size_t column, int index, std::byte* scratch) const;

  void add(const Hop& hop) const;

 private:
  std::span<std::byte> chunk(int segment, size_t column) const;
  std::byte* shard_chunk(size_t column) const;
  Hop ring_hop(size_t column, int index, std::byte* scratch) const;
  Hop direct_hop(size_t column, int index) const;
  Hop doubling_hop(size_t column, int index, std::byte* scratch) const;

  RingJob job_;
  int rank_;
  int size_;
  size_t bytes_;
  size_t segment_bytes_;
  size_t chunk_bytes_;
  bool doubling_;
  size_t columns_;
  int hops_;
};

}  // namespace riata
