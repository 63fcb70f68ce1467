#include "engine/schedule.h"

#include <algorithm>
#include <array>
#include <optional>

namespace riata {
namespace {

// A value for each task, such as the time when it ends.
template <typename T>
class ByTask {
 public:
  explicit ByTask(const Pipeline& pipeline)
      : chunks_(pipeline.chunks), values_(size_t{3} * pipeline.micro_batches * chunks_) {}

  T& operator[](const StageTask& task) {
    return values_[(task.micro_batch * chunks_ + task.chunk) * 3 + static_cast<size_t>(task.kind)];
  }

 private:
  size_t chunks_;
  std::vector<T> values_;
};

// The task whose result this one starts from.
std::optional<StageTask> source_of(const StageTask& task, int chunks) {
  const auto [kind, micro_batch, chunk] = task;
  if (kind == StageTask::Kind::kWeightGrads)
    return StageTask{StageTask::Kind::kBackward, micro_batch, chunk};
  if (kind == StageTask::Kind::kBackward && chunk + 1 == chunks)
    return StageTask{StageTask::Kind::kForward, micro_batch, chunk};
  if (kind == StageTask::Kind::kForward && chunk == 0) return std::nullopt;
  return StageTask{kind, micro_batch, chunk + (kind == StageTask::Kind::kForward ? -1 : 1)};
}

class Simulation {
 public:
  explicit Simulation(const Pipeline& pipeline) : shape_(pipeline), has_ended_(pipeline) {}

  std::vector<TaskEvent> run() {
    const size_t kinds = shape_.backward ? (shape_.defers ? 3 : 2) : 1;
    std::vector<TaskEvent> events;
    while (events.size() < 2 * kinds * shape_.chunks * shape_.micro_batches) {
      for (int stage = 0; stage < shape_.stages; ++stage) {
        Stage& own = stages_[stage];
        const std::optional<StageTask> task = own.ticks_left == 0 ? choose(stage) : std::nullopt;
        if (!task) continue;
        ++own.started.at(static_cast<size_t>(task->kind));
        own.task = *task;
        own.ticks_left = task->kind == StageTask::Kind::kBackward && !shape_.defers ? 2 : 1;
        events.push_back({*task, false});
      }
      if (std::ranges::none_of(stages_, &Stage::ticks_left)) ++slack_;
      for (Stage& stage : stages_) {
        if (stage.ticks_left == 0) continue;
        if (--stage.ticks_left > 0) continue;
        has_ended_[stage.task] = 1;
        events.push_back({stage.task, true});
      }
    }
    return events;
  }

 private:
  struct Stage {
    std::array<int, 3> started{};  // tasks of each kind
    StageTask task{};
    int ticks_left = 0;
  };

  // A stage's next task of a kind, if that can start. Micro-batches go in groups, one for each
  // stage, and a group goes through all of a stage's chunks before the next.
  std::optional<StageTask> next(int stage, StageTask::Kind kind) {
    const int index = stages_[stage].started.at(static_cast<size_t>(kind));
    if (index == own_chunks_ * shape_.micro_batches) return std::nullopt;
    const int first = index / shape_.chunks * shape_.stages;
    const int size = std::min(shape_.stages, shape_.micro_batches - first);
    const int turn = index % shape_.chunks / size;
    const StageTask task{
        kind, first + index % shape_.chunks % size,
        (kind == StageTask::Kind::kForward ? turn : own_chunks_ - 1 - turn) * shape_.stages +
            stage};
    const auto source = source_of(task, shape_.chunks);
    return !source || has_ended_[*source] != 0 ? std::optional(task) : std::nullopt;
  }

  // A stage goes no further ahead than it must to keep the later ones busy. With what it has put
  // off, it holds no more than the first stage does.
  std::optional<StageTask> choose(int stage) {
    if (!shape_.backward) return next(stage, StageTask::Kind::kForward);
    const auto [forward, backward, weights] = stages_[stage].started;
    const int most = shape_.chunks + slack_;
    const bool has_room =
        forward - backward < most - stage && (!shape_.defers || forward - weights < most);
    if (const auto task = next(stage, StageTask::Kind::kForward); task && has_room) return task;
    if (const auto task = next(stage, StageTask::Kind::kBackward)) return task;
    return shape_.defers ? next(stage, StageTask::Kind::kWeightGrads) : std::nullopt;
  }

  Pipeline shape_;
  int own_chunks_ = shape_.chunks / shape_.stages;
  ByTask<uint8_t> has_ended_;
  std::vector<Stage> stages_ = std::vector<Stage>(shape_.stages);
  int slack_ = 0;  // more room for all, should a short last group bring them to a halt
};

}  // namespace

// The search asks for the same one for each stage.
const std::vector<TaskEvent>& schedule(const Pipeline& pipeline) {
  thread_local std::pair<std::optional<Pipeline>, std::vector<TaskEvent>> last;
  if (last.first != pipeline) last = {pipeline, Simulation(pipeline).run()};
  return last.second;
}

double makespan(const Pipeline& pipeline, const std::function<double(const StageTask&)>& seconds,
                double hop) {
  ByTask<double> ends(pipeline);
  std::vector<double> clocks(pipeline.stages);
  for (const auto& [task, is_end] : schedule(pipeline)) {
    if (is_end) continue;
    double& clock = clocks[task.chunk % pipeline.stages];
    if (const auto source = source_of(task, pipeline.chunks))
      clock = std::max(clock, ends[*source] + (source->chunk != task.chunk ? hop : 0));
    ends[task] = clock += seconds(task);
  }
  return std::ranges::max(clocks);
}

}  // namespace riata
