#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>

#include "comm/backends.h"
#include "comm/ring.h"
#include "comm/streams.h"

namespace riata {
namespace {

// 16-bit types add in fp32 and round back.
template <typename T>
void add(void* sum, const void* left, const void* right, size_t count) {
  T* out = static_cast<T*>(sum);
  const T* a = static_cast<const T*>(left);
  const T* b = static_cast<const T*>(right);
  for (size_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
}

// Gradients are fp32, so this one is worth the processor's widest vectors.
#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
void add_fp32(void* sum, const void* left, const void* right, size_t count) {
  add<float>(sum, left, right, count);
}

AddFunction add_function(at::ScalarType type) {
  if (type == at::kDouble) return add<double>;
  if (type == at::kFloat) return add_fp32;
  return type == at::kHalf ? add<at::Half> : add<at::BFloat16>;
}

std::vector<std::span<std::byte>> runs_of(const at::Tensor& all,
                                          const std::vector<int64_t>& counts) {
  std::vector<std::span<std::byte>> runs;
  for (auto* next = static_cast<std::byte*>(all.data_ptr()); const int64_t count : counts)
    next += runs.emplace_back(next, count * all.itemsize()).size();
  return runs;
}

RingJob ring_job(const Collective& collective) {
  const auto& [kind, whole, shard, sent, received] = collective;
  if (!whole.is_cpu()) throw std::invalid_argument("collectives: the ring needs host memory");
  if (kind == Collective::Kind::kAllToAll)
    return {.sent = runs_of(whole, sent), .received = runs_of(shard, received)};
  return {.reduces = kind != Collective::Kind::kAllGather,
          .gathers = kind != Collective::Kind::kReduceScatter,
          .whole = static_cast<std::byte*>(whole.data_ptr()),
          .shard = shard.defined() ? static_cast<std::byte*>(shard.data_ptr()) : nullptr,
          .count = static_cast<size_t>(whole.numel()),
          .element_size = whole.itemsize(),
          .add = add_function(whole.scalar_type())};
}

class HostRing final : public Collectives {
 public:
  explicit HostRing(const World& world) : Collectives(world.rank(), world.size()), ring_(world) {}

  void synchronize() override {}

 protected:
  Finish start(const Collective& collective) override {
    return [this, ticket = ring_.submit(ring_job(collective))] { ring_.wait(ticket); };
  }

 private:
  Ring ring_;
};

// Both copies run on the current stream, which orders them with the kernels around them.
// LibTorch doesn't reuse a pinned block until the copies that touch it are done.
class StagedRing final : public Collectives {
 public:
  StagedRing(const World& world, at::Device device)
      : Collectives(world.rank(), world.size()), device_(device), ring_(world) {}

  void synchronize() override {
    if (!device_.is_cpu()) current_stream(device_).synchronize();
  }

 protected:
  Finish start(const Collective& collective) override {
    const at::Tensor& whole = collective.whole;
    const auto pinned = whole.options().device(at::kCPU).pinned_memory(!device_.is_cpu());
    Collective host{collective.kind,
                    at::empty({whole.numel()}, pinned),
                    {},
                    collective.sent,
                    collective.received};
    if (collective.kind == Collective::Kind::kAllToAll) {
      host.shard = at::empty({collective.shard.numel()}, pinned);
    } else if (collective.shard.defined()) {
      const int64_t length = collective.shard.numel();
      host.shard = host.whole.narrow(0, rank() * length, length);
    }
    host.input().copy_(collective.input().variable_data(), /*non_blocking=*/true);
    const uint64_t ticket = ring_.submit(ring_job(host), stream_has_got_here());
    return [this, ticket, host, output = collective.output().variable_data()] {
      ring_.wait(ticket);
      output.copy_(host.output(), /*non_blocking=*/true);
    };
  }

 private:
  Ring::Ready stream_has_got_here() const {
    if (device_.is_cpu()) return {};
    auto event = std::make_shared<c10::Event>(device_.type());
    event->record(current_stream(device_));
    return [event, device = device_] {
      // Otherwise the service thread would open a context on GPU 0.
      const c10::DeviceGuard guard(device);
      return event->query();
    };
  }

  at::Device device_;
  Ring ring_;
};

}  // namespace

std::unique_ptr<Collectives> make_ring(const World& world) {
  return std::make_unique<HostRing>(world);
}

std::unique_ptr<Collectives> make_staged_ring(const World& world, at::Device device) {
  return std::make_unique<StagedRing>(world, device);
}

}  // namespace riata
