// A step as a flat list of instructions, the same on every rank of a pipeline stage. The engine
// runs it, and the layout search counts it.
#pragma once

#include "engine/placement.h"

namespace riata {

enum class Op : uint8_t {
  // On a micro-batch, and on one of the units.
  kLoad,
  kUnload,
  kForward,
  kRecompute,
  kBackward,
  kWeightGrads,  // what a backward pass has put off
  kFetchInput,   // starts to bring it back from the host
  // On what passes between stages, before a unit. The first two only start.
  kSend,
  kReceive,
  kTake,
  // Sums the loss and the gradient's norm over the ranks. The host then decides on the update.
  kTotals,
  // Sums the experts' tokens over the whole step, for the gradient of the balancing loss.
  kBalance,
  // On a buffer. These five only start, and a wait for their slot `to` ends them.
  kAllGather,  // behind any copy to `from`
  kReduceScatter,
  kAllReduce,
  kSwap,  // with the pipeline's other end
  kCopy,  // to or from the host
  kWait,
  kAcquire,
  kRelease,
  kAdd,
  kNorm,
  kUpdate,
};

// What a unit's forward pass leaves for its backward pass. For kRouting it runs as in training, but
// leaves only the counts of its experts' tokens.
enum class Keep : uint8_t { kNothing, kRouting, kHostInput, kInput, kTape };

struct Instruction {
  Op op;
  size_t subject = 0;  // a unit or a buffer
  int micro_batch = 0;
  Slot to = Slot::kWeights;
  Slot from = to;
  MeshAxis axis = MeshAxis::kShard;
  Keep keep = Keep::kNothing;
  int peer = 0;  // a stage
  bool is_gradient = false;
  bool defers = false;

  [[nodiscard]] bool computes() const { return op >= Op::kForward && op <= Op::kFetchInput; }
  [[nodiscard]] bool is_message() const { return op >= Op::kSend && op <= Op::kTake; }
  [[nodiscard]] bool recomputes() const { return keep == Keep::kInput || keep == Keep::kHostInput; }
  [[nodiscard]] bool transfers() const { return op >= Op::kAllGather && op <= Op::kCopy; }
};
using Program = std::vector<Instruction>;

enum class Purpose : uint8_t {
  kStep,
  kInference,  // forward only, from `first_unit` on
  kPublish,    // takes loaded shards to wherever weights are kept
};

Program build_program(const Placement& placement, Purpose purpose, int micro_batches = 1,
                      size_t first_unit = 0);

// One line, such as "all-gather     block 3: weights -> gathered, over shard".
std::string describe(const Instruction& instruction, const Placement& placement);

}  // namespace riata
