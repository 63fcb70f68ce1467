// Chooses a layout. riata-train and riata-plan both ask here.
#pragma once

#include <vector>

#include "layout/estimator.h"

namespace riata {

class LayoutSearch : public Estimator {
 public:
  using Estimator::Estimator;

  [[nodiscard]] LayoutSearch with_memory(double device_memory) const;

  [[nodiscard]] bool allows(const LayoutRequest& request) const {
    return !meshes(request, true).empty();
  }

  // For each ZeRO stage that the request allows: its fastest layout that fits, or else its
  // smallest. They have a pipeline or a split context only if that is asked for.
  [[nodiscard]] std::vector<Estimate> by_stage(const LayoutRequest& request) const;
  // The same for each other mesh, the best first.
  [[nodiscard]] std::vector<Estimate> by_mesh(const LayoutRequest& request) const;
  // Of them all, the fastest that fits, or else the smallest.
  [[nodiscard]] Estimate best(const LayoutRequest& request) const;
  // The first of two equals wins.
  [[nodiscard]] bool is_better(const Estimate& a, const Estimate& b) const;

 private:
  // Those that go without asking, or the others.
  [[nodiscard]] std::vector<Layout> meshes(const LayoutRequest& request, bool plain) const;
  // With the micro-batch, recomputation and the rest chosen.
  [[nodiscard]] Estimate tuned(Layout layout, const LayoutRequest& request) const;
  [[nodiscard]] Estimate with_best_savings(Layout layout, const LayoutRequest& request) const;
  [[nodiscard]] Estimate with_best_recompute(const Layout& layout,
                                             const LayoutRequest& request) const;
  [[nodiscard]] Estimate with_least_recompute(Layout layout, double most_fullness) const;
  [[nodiscard]] Estimate with_deepest_prefetch(Estimate chosen, const LayoutRequest& request) const;
  [[nodiscard]] std::vector<int64_t> micro_batch_sizes(const Layout& layout,
                                                       const LayoutRequest& request) const;
  [[nodiscard]] double safe_fullness() const;
};

}  // namespace riata
