#pragma once

#include <deque>
#include <span>
#include <vector>

#include "engine/buffer.h"
#include "engine/schedule.h"

namespace riata {

// Runs a model on the ranks of a grid, in any layout. Every call is collective, and every rank
// gives the same number of micro-batches, though some may be empty.
class Engine {
 public:
  Engine(Model& model, const Layout& layout, Grid grid);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Over all ranks.
  struct Totals {
    double loss = 0;  // summed over the labels
    double grad_norm = 0;
  };

  // The gradients of `grad_scale` times the summed loss. This is where a step waits for a GPU.
  Totals compute_gradients(std::span<const Batch> micro_batches, double grad_scale);
  void update(const AdamWStep& step);

  // Summed over the labels of all ranks, without dropout.
  double compute_loss(std::span<const Batch> micro_batches);
  // One forward pass over a batch that is on the device. An encoder is skipped once `cache` has
  // its output.
  Activations predict(const Batch& batch, KeyValueCache* cache);

  [[nodiscard]] const Model& model() const { return *model_; }
  [[nodiscard]] const std::vector<Buffer*>& trained_buffers() { return trained_; }
  [[nodiscard]] const std::vector<Buffer*>& frozen_buffers() { return frozen_; }

 private:
  class Pass;

  // Returns this rank's summed loss.
  at::Tensor walk(std::span<const Visit> visits, std::span<const Batch> micro_batches,
                  double grad_scale);
  void visit_all(std::span<const Visit> visits, Pass& pass, bool last_micro_batch);
  void prepare(const Visit& visit);
  void conclude(const Visit& visit, bool last_micro_batch);
  void advance_sums(bool only_urgent);
  void finish_sums();
  std::vector<double> sum_over_ranks(const std::vector<at::Tensor>& scalars);

  const Model* model_;
  Placement placement_;
  std::deque<Buffer> buffers_;
  std::vector<Buffer*> trained_, frozen_;
  std::vector<Visit> training_visits_;
  std::vector<Visit> forward_visits_;
  std::vector<Gradients*> in_flight_;
};

}  // namespace riata
