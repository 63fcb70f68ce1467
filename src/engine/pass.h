#pragma once

#include "engine/program.h"
#include "ops/dry_run.h"
#include "ops/host_link.h"

namespace riata {

// The arithmetic of one micro-batch, and what its backward pass needs of its forward pass.
class Pass {
 public:
  // `batch` is on the device. A dry run has no `link`.
  Pass(const Placement& placement, Batch batch, const HostLink* link);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  // Takes an instruction that computes, and returns its arithmetic.
  Flops run(const Instruction& instruction);
  // Takes one on a message between stages, and returns its transfer if it is a send.
  Transfer pass_on(const Instruction& instruction, Collectives& stages);

  Activations flow;
  Shared shared;

 private:
  struct Kept {
    Tape tape;
    // A recomputed block keeps these instead.
    Activations input;
    Gradient output_grad;
    std::vector<at::Tensor> attention;
    at::Tensor input_on_host;
    Copy input_copy;
    // For a chunk's first unit: what is on its way here, and the gradient of the unit's input.
    at::Tensor message;
    Transfer arrival;
    Gradient boundary;
  };

  void forward_keeping_input(const Unit& unit, Context& context, Kept& kept, bool offloads);
  [[nodiscard]] at::Tensor new_hidden() const;

  const Model* model_;
  const Layout* layout_;
  Batch batch_;
  const HostLink* link_;
  std::map<size_t, Kept> kept_;  // by unit
};

}  // namespace riata
