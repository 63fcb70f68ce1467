#pragma once

#include "engine/program.h"
#include "ops/dry_run.h"

namespace riata {

// The arithmetic of one micro-batch, and what its backward pass needs of its forward pass.
class Pass {
 public:
  // `batch` is on the device. `grad_scale` multiplies the loss in the backward pass.
  Pass(const Model& model, Batch batch, bool fp8, double grad_scale, KeyValueCache* cache = nullptr)
      : flow{.grad_scale = grad_scale},
        model_(&model),
        batch_(std::move(batch)),
        cache_(cache),
        fp8_(fp8),
        kept_(model.units.size()) {}
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;

  // Takes an instruction that computes, and returns its arithmetic.
  Flops run(const Instruction& instruction);

  Activations flow;
  Routing routing;

 private:
  struct Kept {
    Tape tape;
    // A recomputed block keeps these instead.
    Activations input;
    Gradient output_grad;
  };

  const Model* model_;
  Batch batch_;
  KeyValueCache* cache_;
  bool fp8_;
  std::vector<Kept> kept_;  // for each unit
};

}  // namespace riata
