// The order in which a pipeline's stages work on its micro-batches.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <vector>

namespace riata {

// The model is cut into chunks, which the stages take in turn.
struct Pipeline {
  int stages = 1;
  int chunks = 1;
  int micro_batches = 1;
  bool backward = true;
  bool defers = false;  // the weights' gradients, to fill idle time

  auto operator<=>(const Pipeline&) const = default;
};

struct StageTask {
  enum class Kind : uint8_t { kForward, kBackward, kWeightGrads };

  Kind kind;
  int micro_batch;
  int chunk;
};

struct TaskEvent {
  StageTask task;
  bool is_end;
};

// One-forward-one-backward, as the starts and ends of all stages' tasks in a step where all chunks
// cost the same. A task's result is sent as it ends. Stages that send and receive in this one order
// can't deadlock. The list stays valid until the next call.
const std::vector<TaskEvent>& schedule(const Pipeline& pipeline);

// How long the schedule takes if its tasks take these times, and each message `hop`.
double makespan(const Pipeline& pipeline, const std::function<double(const StageTask&)>& seconds,
                double hop);

}  // namespace riata
