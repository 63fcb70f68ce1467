// Chooses a layout. riata-train and riata-plan both ask here.
#pragma once

#include <set>
#include <vector>

#include "layout/counter.h"

namespace riata {

struct Estimate {
  Layout layout;  // its device is left for the caller to fill in
  Memory memory;
  StepTime time;
  // The larger of the shares of the device's and the host's memory that it takes.
  double fullness = 0;
  double most_tokens = 0;  // in the fullest micro-batch that it allows for

  [[nodiscard]] bool fits() const { return fullness <= 1; }
};

class LayoutSearch {
 public:
  // The model must outlive it.
  LayoutSearch(const Model& model, Workload workload, const Allocation& allocation)
      : model_(&model), buffers_(model), workload_(std::move(workload)), allocation_(allocation) {}

  [[nodiscard]] const Allocation& allocation() const { return allocation_; }
  [[nodiscard]] LayoutSearch with_memory(double device_memory) const;
  [[nodiscard]] Estimate estimate(const Layout& layout) const;
  // The program of a typical step, an instruction a line.
  [[nodiscard]] std::string listing(const Layout& layout) const;

  // For each stage that the wishes allow: its fastest layout that fits, or else its smallest.
  [[nodiscard]] std::vector<Estimate> by_stage(const LayoutRequest& request) const;
  // Of those, the fastest that fits, or else the smallest.
  [[nodiscard]] Estimate best(const LayoutRequest& request) const;
  // The first of two equals wins.
  [[nodiscard]] bool is_better(const Estimate& a, const Estimate& b) const;

 private:
  [[nodiscard]] Estimate estimate(const Layout& layout, const Batching& batching) const;
  [[nodiscard]] const Profile& profile(const Placement& placement, Purpose purpose,
                                       const BatchShape& shape) const;
  [[nodiscard]] Batching batching_for(int64_t micro_batch_tokens) const;
  [[nodiscard]] double safe_fullness() const;
  [[nodiscard]] Estimate with_deepest_prefetch(Estimate chosen) const;
  [[nodiscard]] Estimate with_least_recompute(Layout layout, const Batching& batching,
                                              double most_fullness) const;
  [[nodiscard]] Estimate with_best_recompute(const Layout& layout, const Batching& batching,
                                             const LayoutRequest& request) const;
  [[nodiscard]] std::vector<int64_t> micro_batch_sizes(const LayoutRequest& request) const;
  [[nodiscard]] std::set<int> expert_parallel_sizes(const LayoutRequest& request) const;

  const Model* model_;
  BufferMap buffers_;
  Workload workload_;
  Allocation allocation_;
  mutable std::map<std::tuple<at::ScalarType, bool, int, Purpose, BatchShape>, Profile> profiles_;
};

}  // namespace riata
