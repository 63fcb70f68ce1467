// Counts a program's memory and time. docs/performance.md gives the assumptions about speed.
#pragma once

#include "layout/allocation.h"
#include "layout/profile.h"

namespace riata {

// In bytes, at the moment when their sum is largest.
struct Memory {
  // On the device. On a CPU that is the host, so they include what is offloaded.
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double buffers = 0;  // weights and gradients that are whole for a visit
  double runtime = 0;  // libraries, their workspaces, and the gaps between tensors
  // Beside a GPU: what is offloaded, and the process itself.
  double host = 0;
  // This rank's share of a checkpoint. A save copies it to host memory if there is room for that.
  double checkpoint = 0;

  [[nodiscard]] double state() const { return weights + gradients + optimizer; }
  [[nodiscard]] double tensors() const { return state() + activations + buffers; }
  [[nodiscard]] double device() const { return tensors() + runtime; }
  // "2.1 GiB a rank: weights ..."
  [[nodiscard]] std::string describe() const;
};

// What a process takes of its device beside tensors.
double fixed_runtime(const Allocation& allocation);

Memory count_memory(const Program& program, const Placement& placement, const Profile& profile,
                    const Allocation& allocation);

// In seconds, for one pipeline stage. All but the last two are of one micro-batch.
struct StageTime {
  std::map<std::pair<int, StageTask::Kind>, double> tasks;  // by chunk
  double compute = 0;
  double exchanges = 0;  // inside units, where nothing hides them
  double routing = 0;    // ahead of the step, for a balancing loss
  double message = 0;    // one between stages
  double transfers = 0;  // between ranks and to the host, if nothing overlapped them
  double last_transfers = 0;
  double update = 0;
};

// For micro-batches of `tokens` a rank. The program's last stands for the step's last, and the one
// before that for all the others.
StageTime count_time(const Program& program, const Placement& placement, const Profile& profile,
                     const Allocation& allocation, double tokens);

// In seconds; all but the total are those of the busiest stage.
struct StepTime {
  double compute = 0;
  double transfers = 0;
  double update = 0;
  double total = 0;
  double bubble = 0;  // the share of the total in which the mean stage waits for another
};
StepTime step_time(const std::vector<StageTime>& stages, const Layout& layout,
                   double micro_batches);

// What each unit adds to a step, by its arithmetic and its update.
std::vector<double> unit_seconds(const Placement& placement, const Profile& profile,
                                 const Allocation& allocation, double micro_batches, double tokens);

// The allocation with a common figure for each rate that it leaves at zero.
Allocation with_rates(Allocation allocation, at::ScalarType precision);

// The share of its peak that a device reaches on a large micro-batch.
inline constexpr double kShareOfPeak = 0.45;
// The share of the shorter of compute and transfers that the other hides.
inline constexpr double kHiddenShare = 0.75;

}  // namespace riata
