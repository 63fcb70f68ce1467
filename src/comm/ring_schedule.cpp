#include "comm/ring_schedule.h"

#include <algorithm>
#include <bit>

#include "base/numbers.h"

namespace riata {
namespace {

// Fewer messages win while the buffer is in cache. Once it streams from memory, smaller chunks
// keep the scratch space from being evicted.
size_t chunk_bytes_for(size_t segment_bytes) {
  return RingSchedule::kChunkBytes / (segment_bytes >= 8 * RingSchedule::kChunkBytes ? 2 : 1);
}

int power_of_two_within(int size) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(size)));
}

int doubling_hops(int size) {
  const int paired = power_of_two_within(size);
  return std::countr_zero(static_cast<unsigned>(paired)) + (paired < size ? 2 : 0);
}

// Empty past the end.
std::span<std::byte> column_of(std::span<std::byte> run, size_t column) {
  run = run.subspan(std::min(column * RingSchedule::kChunkBytes, run.size()));
  return run.first(std::min(RingSchedule::kChunkBytes, run.size()));
}

}  // namespace

RingSchedule::RingSchedule(const RingJob& job, int rank, int size)
    : job_(job),
      rank_(rank),
      size_(size),
      bytes_(job.count * job.element_size),
      segment_bytes_(divide_up(job.count, static_cast<size_t>(size)) * job.element_size),
      chunk_bytes_(chunk_bytes_for(segment_bytes_)),
      doubling_(job.reduces && job.gathers && bytes_ <= kShortBytes),
      columns_(doubling_ ? 2 : divide_up(segment_bytes_, chunk_bytes_)),
      hops_(doubling_ ? doubling_hops(size) : (job.reduces && job.gathers ? 2 : 1) * (size - 1)) {
  for (size_t peer = 0; peer < job.sent.size(); ++peer) {
    const size_t longer = std::max(job.sent[peer].size(), job.received[peer].size());
    columns_ = std::max(columns_, divide_up(longer, kChunkBytes));
  }
}

void RingSchedule::prepare(size_t column) const {
  if (!job_.sent.empty()) {
    std::ranges::copy(column_of(job_.sent[rank_], column),
                      column_of(job_.received[rank_], column).data());
  }
  if (job_.shard == nullptr) return;
  const std::span<std::byte> own = chunk(rank_, column);
  std::byte* shard = shard_chunk(column);
  if (shard == own.data()) return;
  if (job_.gathers) {
    std::copy_n(shard, own.size(), own.data());
  } else if (size_ == 1) {
    std::ranges::copy(own, shard);
  }
}

Hop RingSchedule::hop(size_t column, int index, std::byte* scratch) const {
  if (!job_.sent.empty()) return direct_hop(column, index);
  return doubling_ ? doubling_hop(column, index, scratch) : ring_hop(column, index, scratch);
}

void RingSchedule::add(const Hop& hop) const {
  if (hop.sum == nullptr) return;
  job_.add(hop.sum, hop.left, hop.right, hop.received.size() / job_.element_size);
}

// An allreduce's last segments may be short or empty.
std::span<std::byte> RingSchedule::chunk(int segment, size_t column) const {
  const auto wrapped = static_cast<size_t>(((segment % size_) + size_) % size_);
  const size_t limit = std::min((wrapped + 1) * segment_bytes_, bytes_);
  const size_t begin = std::min((wrapped * segment_bytes_) + (column * chunk_bytes_), limit);
  return {job_.whole + begin, std::min(chunk_bytes_, limit - begin)};
}

std::byte* RingSchedule::shard_chunk(size_t column) const {
  if (job_.shard == nullptr) return chunk(rank_, column).data();
  return job_.shard + (column * chunk_bytes_);
}

// Each hop passes on the chunk that the previous one brought. Summing starts one segment back,
// so that it ends at this rank's own segment, which is where gathering starts.
Hop RingSchedule::ring_hop(size_t column, int index, std::byte* scratch) const {
  const int segment = rank_ - index - (job_.reduces ? 1 : 0);
  Hop hop{.to = (rank_ + 1) % size_,
          .from = (rank_ + size_ - 1) % size_,
          .sent = chunk(segment, column),
          .received = chunk(segment - 1, column)};
  if (job_.reduces && index < size_ - 1) {
    hop.sum = index == size_ - 2 ? shard_chunk(column) : hop.received.data();
    hop.left = hop.received.data();
    hop.right = scratch;
    hop.received = {scratch, hop.received.size()};
  }
  return hop;
}

// Ranks differ in their number of columns, so an empty chunk is no message.
Hop RingSchedule::direct_hop(size_t column, int index) const {
  const int to = (rank_ + index + 1) % size_;
  const int from = (rank_ + size_ - index - 1) % size_;
  Hop hop{.sent = column_of(job_.sent[to], column),
          .received = column_of(job_.received[from], column)};
  if (!hop.sent.empty()) hop.to = to;
  if (!hop.received.empty()) hop.from = from;
  return hop;
}

// Ranks beyond the largest power of two hand their values in first and get the result last.
// The columns are the buffer's two halves. MPI sends a message without a handshake up to some
// power of two less a header, so halving keeps round sizes on the quick side of that limit.
Hop RingSchedule::doubling_hop(size_t column, int index, std::byte* scratch) const {
  const size_t half = job_.count / 2 * job_.element_size;
  const std::span<std::byte> all(job_.whole, bytes_);
  const std::span<std::byte> part = column == 0 ? all.first(half) : all.subspan(half);
  const int paired = power_of_two_within(size_);
  const bool uneven = paired < size_;
  const bool first = uneven && index == 0;
  const bool last = uneven && index == hops_ - 1;
  const bool outer = rank_ >= paired;
  const int peer = rank_ ^ (first || last ? paired : 1 << (index - (uneven ? 1 : 0)));
  Hop hop;
  if (peer >= size_ || (outer && !first && !last)) return hop;

  if (outer ? first : !first) {
    hop.to = peer;
    hop.sent = part;
  }
  if (outer && last) {
    hop.from = peer;
    hop.received = part;
  } else if (!outer && !last) {
    hop.from = peer;
    hop.received = {scratch, part.size()};
    hop.sum = part.data();
    // Both partners add in the same order, so that even their NaNs agree.
    hop.left = rank_ < peer ? part.data() : scratch;
    hop.right = rank_ < peer ? scratch : part.data();
  }
  return hop;
}

}  // namespace riata
