// Chooses a layout. riata-train and riata-plan both ask here.
#pragma once

#include <vector>

#include "engine/memory.h"
#include "engine/speed.h"

namespace riata {

struct Plan {
  Layout layout;  // its device is left for the caller to fill in
  Memory memory;
  StepTime time;
  // The larger of the shares of the device's and the host's memory that it takes.
  double fullness = 0;
  double most_tokens = 0;  // in the fullest micro-batch that it allows for

  [[nodiscard]] bool fits() const { return fullness <= 1; }
};

class Planner {
 public:
  // The model must outlive it.
  Planner(const Model& model, Workload workload, const Allocation& allocation)
      : model_(&model), workload_(std::move(workload)), allocation_(allocation) {}

  [[nodiscard]] const Allocation& allocation() const { return allocation_; }
  [[nodiscard]] Planner with_memory(double device_memory) const;
  [[nodiscard]] Plan plan(const Layout& layout) const;

  // For each stage that the wishes allow: its fastest layout that fits, or else its smallest.
  [[nodiscard]] std::vector<Plan> by_stage(const LayoutWishes& wishes) const;
  // Of those, the fastest that fits, or else the smallest.
  [[nodiscard]] Plan best(const LayoutWishes& wishes) const;
  // The first of two equals wins.
  [[nodiscard]] bool is_better(const Plan& a, const Plan& b) const;

 private:
  [[nodiscard]] Plan plan(const Layout& layout, const Cut& cut) const;
  [[nodiscard]] Cut cut_into(int64_t micro_batch_tokens) const;
  [[nodiscard]] double safe_fullness() const;
  [[nodiscard]] Plan with_deepest_prefetch(Plan chosen) const;
  [[nodiscard]] Plan with_least_recompute(Layout layout, const Cut& cut,
                                          double most_fullness) const;
  [[nodiscard]] std::vector<int64_t> micro_batch_sizes(const LayoutWishes& wishes) const;

  const Model* model_;
  Workload workload_;
  Allocation allocation_;
};

}  // namespace riata
