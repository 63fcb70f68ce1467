#include "ops/cpu/arena.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/numbers.h"
#include "cluster/host_memory.h"

namespace riata {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kPage = size_t{2} << 20;  // a huge one

// Under ulimit -v or -d, threads, libraries and buffers must still find room.
size_t within_limits(size_t capacity) {
  const auto room = static_cast<size_t>(address_space_left());
  return std::min(capacity, room - std::min(room / 2, std::max(room / 8, size_t{1} << 30)));
}

class Arena : public c10::Allocator {
 public:
  Arena(size_t capacity, bool poison) : poison_(poison) {
    // Only pages that get touched use memory, but a limit on address space may allow less.
    void* region = MAP_FAILED;
    for (; capacity >= 2 * kPage; capacity /= 2) {
      region = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (region != MAP_FAILED) break;
    }
    if (region == MAP_FAILED) throw Error("cannot reserve memory for tensors; check ulimit -v");
    static_cast<void>(madvise(region, capacity, MADV_HUGEPAGE));  // a hint, which may be refused
    std::align(kPage, kPage, region, capacity);
    start_ = static_cast<std::byte*>(region);
    gaps_.emplace(start_, capacity);
    is_resident_.resize(divide_up(capacity, kPage));
  }

  void limit(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    limit_ = bytes;
  }

  // The lowest gap that fits keeps the touched part of the region small.
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, at::kCPU};
    const size_t size = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    const std::scoped_lock lock(mutex_);
    const auto gap = std::ranges::find_if(gaps_, [&](auto& entry) { return entry.second >= size; });
    TORCH_CHECK_WITH(OutOfMemoryError, gap != gaps_.end() && counted.live + size <= limit_,
                     "out of memory for ", log::bytes(bytes), " more");
    const auto [block, room] = *gap;
    gaps_.erase(gap);
    if (room > size) gaps_.emplace(block + size, room - size);
    sizes_.emplace(block, size);
    counted.add(static_cast<int64_t>(size));
    if (touch(block, size)) give_back_gaps();
    spoil(block, size);
    return {block, block, raw_deleter(), at::kCPU};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override {
    return [](void* block) { instance->release(static_cast<std::byte*>(block)); };
  }

  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

  // Never destroyed, since LibTorch's own static objects hold tensors.
  static inline Arena* instance = nullptr;
  TensorBytes counted;

 private:
  void release(std::byte* block) {
    if (block == nullptr) return;
    const std::scoped_lock lock(mutex_);
    size_t size = sizes_.extract(block).mapped();
    counted.add(-static_cast<int64_t>(size));
    spoil(block, size);
    if (const auto after = gaps_.extract(block + size)) size += after.mapped();
    const auto next = gaps_.lower_bound(block);
    if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == block) {
      std::prev(next)->second += size;
    } else {
      gaps_.emplace_hint(next, block, size);
    }
  }

  // Returns whether the block takes pages that weren't resident.
  bool touch(const std::byte* block, size_t size) {
    const size_t before = resident_;
    const auto offset = static_cast<size_t>(block - start_);
    for (size_t page = offset / kPage; page * kPage < offset + size; ++page) {
      if (!is_resident_[page]) resident_ += kPage;
      is_resident_[page] = true;
    }
    return resident_ > before;
  }

  // So the process takes what its tensors need, which can be planned, and not what their order
  // leaves between them. The highest gaps are the last to be used again.
  void give_back_gaps() {
    for (const auto& [gap, room] : gaps_ | std::views::reverse) {
      const auto offset = static_cast<size_t>(gap - start_);
      for (size_t page = (offset + room) / kPage; page-- > divide_up(offset, kPage);) {
        if (resident_ <= std::min(counted.peak + kArenaSlack, limit_)) return;
        if (!is_resident_[page] || madvise(start_ + page * kPage, kPage, MADV_DONTNEED) != 0)
          continue;
        is_resident_[page] = false;
        resident_ -= kPage;
      }
    }
  }

  // All ones is a NaN in every floating-point type.
  void spoil(std::byte* block, size_t size) const {
    if (poison_) std::memset(block, 0xff, size);
  }

  bool poison_;
  std::byte* start_ = nullptr;
  size_t limit_ = SIZE_MAX;
  size_t resident_ = 0;
  std::vector<bool> is_resident_;  // by page
  std::mutex mutex_;
  std::map<std::byte*, size_t> gaps_;
  std::unordered_map<std::byte*, size_t> sizes_;
};

}  // namespace

void install_arena(size_t capacity, bool poison) {
  if (Arena::instance != nullptr) return;
  Arena::instance = new Arena(within_limits(capacity), poison);
  c10::SetCPUAllocator(Arena::instance, /*priority=*/1);
}

TensorBytes& arena_bytes() { return Arena::instance->counted; }

void limit_arena(size_t bytes) { Arena::instance->limit(bytes); }

}  // namespace riata
