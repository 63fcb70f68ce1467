#include "engine/schedule.h"

#include <gtest/gtest.h>

#include <set>

namespace riata {
namespace {

using enum StageTask::Kind;

// In forward passes of a whole stage.
double idle_time(const Pipeline& pipeline) {
  const double chunk = static_cast<double>(pipeline.stages) / pipeline.chunks;
  const auto seconds = [&](const StageTask& task) {
    return task.kind == kBackward && !pipeline.defers ? 2 * chunk : chunk;
  };
  return makespan(pipeline, seconds, 0) - 3 * pipeline.micro_batches;
}

TEST(Schedule, HasTheKnownBubbles) {
  for (const int stages : {1, 2, 4, 8}) {
    EXPECT_EQ(idle_time({stages, stages, 32}), 3 * (stages - 1));
    EXPECT_EQ(idle_time({stages, stages, 32, true, /*defers=*/true}), stages - 1);
    EXPECT_EQ(idle_time({stages, 2 * stages, 32}), 1.5 * (stages - 1));
  }
}

TEST(Schedule, RunsEveryTaskOnceAndHoldsFewMicroBatches) {
  for (int choice = 0; choice < 5 * 3 * 12 * 2; ++choice) {
    const int stages = 1 + choice % 5;
    const Pipeline pipeline{stages, stages * (1 + choice / 5 % 3), 1 + choice / 15 % 12, true,
                            choice >= 180};
    std::set<std::tuple<StageTask::Kind, int, int>> seen;
    std::vector<int> held(stages);
    for (const auto& [task, is_end] : schedule(pipeline)) {
      if (is_end) continue;
      EXPECT_TRUE(seen.emplace(task.kind, task.micro_batch, task.chunk).second);
      int& own = held[task.chunk % stages];
      if (task.kind == kForward) ++own;
      if (task.kind == (pipeline.defers ? kWeightGrads : kBackward)) --own;
      EXPECT_LE(own, pipeline.chunks);
    }
    EXPECT_EQ(seen.size(), (pipeline.defers ? 3 : 2) * pipeline.chunks * pipeline.micro_batches);
  }
}

}  // namespace
}  // namespace riata
