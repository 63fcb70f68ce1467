#include "emulation/streams.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <deque>
#include <map>
#include <thread>

#include "emulation/fault.h"

namespace emulation {
namespace {

constexpr c10::StreamId kCurrent = 0;

struct Queue {
  std::deque<std::function<bool()>> work;
  size_t ended = 0;
};

// A place in a stream, which is what an event holds.
struct Mark {
  c10::StreamId stream;
  size_t after;
};

std::map<c10::StreamId, Queue> queues;
std::atomic<bool> host_runs_ahead = false;

Mark end_of(c10::StreamId stream) {
  const std::scoped_lock lock(state_mutex());
  return {stream, queues[stream].ended + queues[stream].work.size()};
}

// Runs the stream no further than it has to.
bool reach(Mark mark) {
  const std::scoped_lock lock(state_mutex());
  Queue& queue = queues[mark.stream];
  for (; queue.ended < mark.after && queue.work.front()(); ++queue.ended) queue.work.pop_front();
  return queue.ended >= mark.after;
}

class Device final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return c10::kCPU; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return c10::kCPU; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return c10::kCPU; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}

  c10::Stream getStream(c10::Device /*device*/) const override { return numbered(kCurrent); }
  c10::Stream exchangeStream(c10::Stream /*stream*/) const override { return numbered(kCurrent); }
  c10::Stream getStreamFromGlobalPool(c10::Device /*device*/, bool /*urgent*/) const override {
    static std::atomic<c10::StreamId> last = kCurrent;
    return numbered(++last);
  }
  bool queryStream(const c10::Stream& stream) const override { return reach(end_of(stream.id())); }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    delete static_cast<Mark*>(std::exchange(*event, new Mark(end_of(stream.id()))));
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Mark*>(event);
  }

  void block(void* event, const c10::Stream& stream) const override {
    const bool is_current = stream.id() == kCurrent;
    if (fault() == (is_current ? "output-event" : "input-event")) return;
    const Mark mark = *static_cast<Mark*>(event);
    while (is_current && is_idle(stream) && !host_runs_ahead) {
      if (reach(mark)) return;
      std::this_thread::yield();
    }
    enqueue(stream, [mark] { return reach(mark); });
  }

 private:
  static c10::Stream numbered(c10::StreamId id) {
    return c10::Stream(c10::Stream::UNSAFE, c10::kCPU, id);
  }
};

}  // namespace

std::recursive_mutex& state_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

void install_streams() {
  static const Device& device = *new Device;  // tensors may outlive statics
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCPU)] = &device;
}

void enqueue(c10::Stream stream, std::function<bool()> work) {
  const std::scoped_lock lock(state_mutex());
  queues[stream.id()].work.push_back(std::move(work));
}

bool is_idle(c10::Stream stream) {
  const std::scoped_lock lock(state_mutex());
  return queues[stream.id()].work.empty();
}

void let_host_run_ahead() { host_runs_ahead = true; }

}  // namespace emulation
