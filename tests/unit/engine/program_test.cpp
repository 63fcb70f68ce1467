#include <c10/core/InferenceMode.h>
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "ops/device.h"
#include "tiny_models.h"

namespace riata {
namespace {

// The instructions with these operations, with single spaces.
std::vector<std::string> listing(const Layout& layout, const std::set<Op>& shown,
                                 int micro_batches = 1) {
  const Model model = build_model(ModelConfig::of(tiny_config("llama", 2, 16)), std::nullopt);
  const BufferMap buffers(model);
  const Placement place{model, buffers, layout, layout.mesh(4)};
  std::vector<std::string> lines;
  for (const Instruction& next : build_program(place, Purpose::kStep, micro_batches)) {
    if (!shown.contains(next.op)) continue;
    std::string& line = lines.emplace_back(describe(next, place));
    line.erase(
        std::ranges::unique(line, [](char a, char b) { return a == ' ' && b == ' '; }).begin(),
        line.end());
  }
  return lines;
}

TEST(Program, RecomputesTheFirstBlocks) {
  EXPECT_THAT(
      listing({.recompute = 1}, {Op::kForward, Op::kRecompute, Op::kBackward}),
      testing::ElementsAre("forward embedding", "forward block 0, keeping only its input",
                           "forward block 1", "forward loss", "backward loss", "backward block 1",
                           "recompute block 0", "backward block 0", "backward embedding"));
}

TEST(Program, GathersAsFarAheadAsThePrefetchSays) {
  for (const int depth : {1, 2, 3}) {
    const auto lines = listing({.zero = 3, .prefetch = depth}, {Op::kAllGather, Op::kForward});
    EXPECT_EQ(lines.front(), "all-gather embedding: weights -> gathered, over shard");
    EXPECT_EQ(lines.at(depth + 1), "forward embedding");
  }
}

TEST(Program, SendsWhatEachStageCallsFor) {
  constexpr size_t kBuffers = 4;
  const auto count = [](const Layout& layout, Op op) { return listing(layout, {op}, 3).size(); };
  EXPECT_EQ(count({.zero = 0}, Op::kAllReduce), kBuffers);
  EXPECT_EQ(count({.zero = 0}, Op::kAllGather), 0);
  EXPECT_EQ(count({.zero = 1}, Op::kReduceScatter), kBuffers);
  EXPECT_EQ(count({.zero = 2}, Op::kReduceScatter), 3 * kBuffers);
  EXPECT_EQ(count({.zero = 2}, Op::kAllGather), kBuffers);
  EXPECT_EQ(count({.zero = 2}, Op::kAllReduce), 0);
  EXPECT_EQ(count({.zero = 3, .shard_within = 2}, Op::kAllReduce), kBuffers);
  EXPECT_EQ(count({.zero = 1, .offload = Offload::kOptimizer}, Op::kCopy), 2 * kBuffers);
}

// Follows what is held and in flight, from one program to the next.
class Checker {
 public:
  explicit Checker(const Placement& place) : place_(place) {
    for (size_t buffer = 0; buffer < place.buffers.specs.size(); ++buffer) {
      for (const Slot slot : place.lasting(buffer)) lasting_.emplace(buffer, slot);
    }
  }

  void check(const Program& program) {
    held_ = lasting_;
    for (const Instruction& next : program) {
      SCOPED_TRACE(describe(next, place_));
      follow(next);
    }
    EXPECT_EQ(held_, lasting_);
    EXPECT_TRUE(loaded_.empty() && asked_for_.empty());
    for (const auto& [key, sources] : in_flight_) EXPECT_EQ(key.second, Slot::kWeights);
  }

 private:
  using Key = std::pair<size_t, Slot>;

  void expect_ready(const Key& key) const {
    EXPECT_TRUE(held_.contains(key) && !in_flight_.contains(key));
  }
  void expect_unread(const Key& key) const {
    for (const auto& [other, sources] : in_flight_) EXPECT_FALSE(sources.contains(key));
  }

  void follow_unit(const Instruction& next) {
    EXPECT_TRUE(loaded_.contains(next.micro_batch));
    if (next.op == Op::kFetchInput) return;
    const bool is_backward = next.op == Op::kBackward || next.op == Op::kWeightGrads;
    const bool is_loss = next.subject + 1 == place_.model.units.size();
    for (const size_t buffer : place_.buffers.of_unit[next.subject]) {
      if (!is_backward ||
          (next.op == Op::kBackward && place_.model.units[next.subject].backward_reads_weights))
        expect_ready({buffer, place_.readable()});
      if (!place_.buffers.specs[buffer].role.trained ||
          !(is_backward || (is_loss && next.keep == Keep::kTape)))
        continue;
      expect_ready({buffer, Slot::kGrads});
      expect_unread({buffer, Slot::kGrads});
    }
  }

  void follow_message(const Instruction& next) {
    EXPECT_TRUE(loaded_.contains(next.micro_batch));
    const std::tuple key(next.subject, next.micro_batch, next.is_gradient);
    if (next.op == Op::kReceive) {
      EXPECT_TRUE(asked_for_.insert(key).second);
    }
    if (next.op == Op::kTake) {
      EXPECT_EQ(asked_for_.erase(key), 1);
    }
  }

  void follow(const Instruction& next) {
    const Key to{next.subject, next.to};
    const Key from{next.subject, next.from};
    if (next.computes()) return follow_unit(next);
    if (next.is_message()) return follow_message(next);
    switch (next.op) {
      case Op::kLoad:
        EXPECT_TRUE(loaded_.insert(next.micro_batch).second);
        break;
      case Op::kUnload:
        EXPECT_EQ(loaded_.erase(next.micro_batch), 1);
        break;
      case Op::kBalance:
        break;
      case Op::kTotals:
        EXPECT_TRUE(in_flight_.empty());
        break;
      case Op::kAcquire:
        EXPECT_TRUE(held_.insert(to).second);
        break;
      case Op::kWait:
        in_flight_.erase(to);
        break;
      case Op::kAllGather:  // may follow a copy to its source
        EXPECT_TRUE(held_.contains(to) && held_.contains(from) &&
                    (to == from || !in_flight_.contains(from)));
        break;
      default:
        expect_ready(to);
        expect_ready(from);
        expect_unread(to);
    }
    if (next.op == Op::kRelease) held_.erase(to);
    if (next.transfers()) in_flight_[to].insert(from);
  }

  const Placement& place_;
  std::set<Key> lasting_, held_;
  std::map<Key, std::set<Key>> in_flight_;
  std::set<int> loaded_;
  std::set<std::tuple<size_t, int, bool>> asked_for_;
};

// Under the strictest rule there is: every transfer stops its rank until all its members have come
// to it. Ranks that get through so also get through with transfers that overlap.
void expect_no_deadlock(std::vector<Recorder::Calls> calls) {
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (const Recorder::Calls& own : calls) {
      if (own.empty()) continue;
      const Recorder::Call call = own.front();
      const auto has_come = [&](int rank) {
        return !calls[rank].empty() && calls[rank].front() == call;
      };
      if (!std::ranges::all_of(call.members, has_come)) continue;
      for (const int rank : call.members) calls[rank].pop_front();
      has_moved = true;
    }
  }
  for (const Recorder::Calls& left : calls) EXPECT_EQ(left.size(), 0);
}

TEST(Program, IsSoundForRandomModelsAndLayouts) {
  prepare_cpu(1, /*poison=*/false);
  const c10::InferenceMode without_autograd;
  std::mt19937 random(16);
  const auto below = [&](size_t count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 300 && !HasFailure(); ++trial) {
    Json config = tiny_config(kFamilies[below(kFamilies.size())], 1 + below(4), 16, 128);
    if (config["model_type"] == "llama") config["tie_word_embeddings"] = below(2) == 0;
    config["output_router_logits"] = below(2) == 0;
    Model model = build_model(ModelConfig::of(config),
                              below(3) == 0 ? std::optional(Lora{2, 1}) : std::nullopt);
    const int shards = 1 + below(3);
    const int own = shards * (1 + below(2));
    const bool is_decoder = model.family.architecture == Architecture::kDecoder;
    const auto units = static_cast<int>(model.units.size());
    const int stages = is_decoder ? 1 + below(std::min(units, 4)) : 1;
    const int ranks = own * stages;
    Layout layout{
        .precision = below(2) == 0 ? at::kFloat : at::kBFloat16,
        .zero = below(4),
        .recompute = below(2) * below(model.blocks() + 1),
        .offload = static_cast<Offload>(below(3)),
        .shard_within = shards,
        .prefetch = 1 + below(4),
        .expert_parallel = model.routers > 0 ? std::array{1, shards, own}.at(below(3)) : 1,
        .context_parallel = is_decoder && below(2) == 0 ? shards : 1,
        .stages = stages,
        .chunks_per_stage = stages > 1 ? 1 + below(units / stages) : 1,
        .keeps_attention = below(2) == 0,
        .offloads_inputs = below(2) == 0};
    std::vector<size_t> starts(units - 1);
    std::iota(starts.begin(), starts.end(), 1);
    std::ranges::sample(starts, std::back_inserter(layout.cuts),
                        stages * layout.chunks_per_stage - 1, random);
    const int micro_batches = 1 + below(size_t{2} * stages + 1);
    SCOPED_TRACE(fmt::format("{} with {} on {} ranks", config.dump(), layout.flags(), ranks));

    const BufferMap buffers(model);
    const MeshShape mesh = layout.mesh(ranks);
    for (int stage = 0; stage < stages; ++stage) {
      const Placement place{model, buffers, layout, mesh, stage};
      Checker checker(place);
      for (const Purpose purpose :
           {Purpose::kPublish, Purpose::kStep, Purpose::kStep, Purpose::kInference}) {
        checker.check(build_program(place, purpose, micro_batches));
      }
    }

    // Each rank runs them for real, with its share's examples or with none.
    std::vector<std::vector<Batch>> shares(mesh.batch_shares(), std::vector<Batch>(micro_batches));
    for (Batch& batch : std::views::join(shares))
      batch = tiny_batch(model, std::vector<int64_t>(below(3), 1 + below(5)));
    std::vector<Recorder::Calls> calls(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      Engine engine(model, layout, recording_mesh(rank, mesh, calls[rank]));
      engine.publish();
      engine.compute_gradients(shares[mesh.batch_share(rank)], 1);
      engine.update({.epsilon = 1});
      engine.compute_loss(shares[mesh.batch_share(rank)]);
    }
    expect_no_deadlock(calls);
  }
}

}  // namespace
}  // namespace riata
