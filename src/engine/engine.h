#pragma once

#include <map>
#include <ranges>
#include <span>

#include "engine/buffer.h"
#include "engine/pass.h"

namespace riata {

// Runs a model's programs on the ranks of a mesh. Every call is collective, and every rank gives
// the same number of micro-batches, though some may be empty. The ranks of one share of the batch
// give the same ones, on the host.
class Engine {
 public:
  Engine(Model& model, const Layout& layout, Mesh mesh);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Over all ranks.
  struct Totals {
    double loss = 0;   // summed over the labels
    double flops = 0;  // with nothing counted twice
    double grad_norm = 0;
    // For a mixture of experts: the balancing loss, without its weight, and for each layer the
    // tokens of its busiest expert over those of the mean one.
    double balancing_loss = 0;
    std::vector<double> imbalance;
  };

  // A step as far as its totals: the gradients of `loss_scale` times the loss, which is the sum
  // over the labels divided by `labels`, plus any balancing loss. This is where it waits for a GPU.
  Totals compute_gradients(std::span<const Batch> micro_batches, double labels,
                           double loss_scale = 1);
  // The rest of that step.
  void update(const AdamWStep& step);

  // Summed over the labels of all ranks, without dropout.
  double compute_loss(std::span<const Batch> micro_batches);
  // One forward pass, to the loss or the logits. An encoder is skipped once `cache` has its output.
  Activations predict(const Batch& batch, KeyValueCache* cache);

  // Once every rank has filled its slices of every buffer.
  void publish();

  [[nodiscard]] const Model& model() const { return place_.model; }
  [[nodiscard]] auto buffers() { return std::views::values(buffers_); }
  [[nodiscard]] const Mesh& mesh() const { return mesh_; }

 private:
  struct Operands {
    std::span<const Batch> micro_batches;
    double grad_scale = 0;
    KeyValueCache* cache = nullptr;
    AdamWStep step;
    double balancing_scale = 0;
    at::Tensor tallies;  // that of each micro-batch, as in Routing
  };
  struct Results {
    Activations output;  // the loss of all micro-batches, or the logits of the last
    double flops = 0;
  };

  // Stops before kTotals, and leaves what follows that in `update_`.
  Results run(const Program& program, const Operands& operands);
  void load(std::map<int, Pass>& passes, int micro_batch, const Operands& operands);
  // In place.
  at::Tensor sum_over_ranks(at::Tensor values);
  Totals totals_of(const Results& results, const std::vector<at::Tensor>& squares,
                   const at::Tensor& tallies = {});

  BufferMap map_;
  Mesh mesh_;
  Placement place_;
  HostLink link_{place_.layout.device};
  std::map<size_t, Buffer> buffers_;  // of this stage
  Program update_;
};

}  // namespace riata
