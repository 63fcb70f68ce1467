#include "pretrained/loading.h"

#include "base/error.h"
#include "cluster/progress.h"
#include "cluster/world.h"

namespace riata {

void fill(Buffer& buffer, State state,
          const std::function<void(const PartSlice&, float*)>& read) try {
  const at::Tensor own = buffer.state(state);
  const at::Tensor on_host = own.to(at::kCPU, at::kFloat);
  for (const PartSlice& slice : buffer.slices()) {
    read(slice, on_host.data_ptr<float>() + slice.offset);
    note_progress();
  }
  own.copy_(on_host);
} catch (const c10::OutOfMemoryError& error) {
  throw OutOfMemory("{}", error.what_without_backtrace());
} catch (const std::bad_alloc&) {
  throw OutOfMemory("out of host memory while loading the weights");
}

void load_source(Engine& engine, SourceModel& source, const World& world, bool only_frozen) {
  const auto read = [&](const PartSlice& slice, float* out) {
    source.read(*slice.part, slice.first, slice.count, out);
  };
  world.together([&] {
    for (Buffer& buffer : engine.buffers()) {
      if (!only_frozen || !buffer.trained()) fill(buffer, State::kWeights, read);
    }
  });
  engine.publish();
}

}  // namespace riata
