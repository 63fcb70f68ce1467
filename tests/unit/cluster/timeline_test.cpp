#include "cluster/timeline.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <utility>

namespace riata {
namespace {

class FakeStopwatch final : public Stopwatch {
 public:
  explicit FakeStopwatch(const double* now) : now_(now) {}
  void mark() noexcept override { marks_.push_back(*now_); }
  std::vector<double> read() override { return std::exchange(marks_, {}); }

 private:
  const double* now_;
  std::vector<double> marks_;
};

TEST(Timeline, GivesEachSecondToOneKindOfWork) {
  for (const bool traces : {false, true}) {
    double now = 0;
    Timeline timeline(std::make_unique<FakeStopwatch>(&now), traces);
    now += 1;
    {
      const Span forward(Work::kForward, "block");
      now += 2;
      timeline.seconds();
      {
        const Waiting waiting("a gather");
        now += 4;
      }
      now += 8;
    }
    {
      const Span evaluation(Work::kEvaluation, "evaluation");
      const Span forward(Work::kForward, "block");
      now += 16;
    }
    now += 32;
    EXPECT_EQ(timeline.seconds(), (WorkSeconds{10, 0, 0, 0, 4, 16, 0, 33}));
  }
}

TEST(Timeline, TracesSpansAndTransfersUpToItsLimit) {
  double now = 1;
  Timeline timeline(std::make_unique<FakeStopwatch>(&now), /*traces=*/true);
  const size_t transfer = timeline.depart("sum", 64);
  {
    const Span span(Work::kBackward, "a \"block\"");
    now = 3;
  }
  timeline.arrive(transfer);
  size_t room = 0;
  for (; timeline.traces(); ++room) timeline.depart("never awaited", 1);
  EXPECT_EQ(room, Timeline::kMostTraced - 2);
  EXPECT_EQ(nlohmann::json::parse("[" + timeline.take_trace(5, "five") + "]"), R"([
    {"ph": "M", "pid": 5, "name": "process_name", "args": {"name": "five"}},
    {"ph": "b", "pid": 5, "tid": 0, "name": "sum", "ts": 1e6, "cat": "transfer",
     "id2": {"local": "0x1"}, "args": {"bytes": 64}},
    {"ph": "e", "pid": 5, "tid": 0, "name": "sum", "ts": 3e6, "cat": "transfer",
     "id2": {"local": "0x1"}},
    {"ph": "X", "pid": 5, "tid": 0, "name": "a \"block\"", "ts": 1e6, "dur": 2e6, "cat": "backward"}
  ])"_json);
}

}  // namespace
}  // namespace riata
