// What one layout would take of an allocation.
#pragma once

#include "layout/counter.h"

namespace riata {

struct Estimate {
  Layout layout;  // with its cuts; its device is left for the caller to fill in
  Memory memory;  // of the fullest stage
  StepTime time;
  // The larger of the shares of the device's and the host's memory that it takes.
  double fullness = 0;
  double most_tokens = 0;  // of a rank, in the fullest micro-batch that it allows for

  [[nodiscard]] bool fits() const { return fullness <= 1; }
};

class Estimator {
 public:
  // The model must outlive it.
  Estimator(const Model& model, Workload workload, const Allocation& allocation)
      : model_(&model), workload_(std::move(workload)), allocation_(allocation), buffers_(model) {}

  [[nodiscard]] const Allocation& allocation() const { return allocation_; }
  [[nodiscard]] Estimate estimate(Layout layout) const;
  // The program of a typical step, an instruction a line, for each pipeline stage.
  [[nodiscard]] std::string listing(const Layout& layout) const;

 protected:
  [[nodiscard]] const Batching& batching_for(const Layout& layout) const;

  const Model* model_;
  Workload workload_;
  Allocation allocation_;

 private:
  [[nodiscard]] Placement placement(const Layout& layout, int stage) const;
  [[nodiscard]] const Profile& profile(const Layout& layout, Purpose purpose,
                                       const BatchShape& shape) const;

  BufferMap buffers_;
  mutable std::map<std::pair<int, int64_t>, Batching> batchings_;
  mutable std::map<std::tuple<std::vector<int64_t>, Purpose, BatchShape>, Profile> profiles_;
};

}  // namespace riata
