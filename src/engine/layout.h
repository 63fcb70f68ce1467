#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <optional>
#include <string>

namespace riata {

class Options;
class World;
struct Model;

// How a run is laid out on its allocation. None of this changes the result beyond rounding.
struct Layout {
  at::Device device = at::kCPU;
  at::ScalarType precision = at::kFloat;
  int zero = 0;
  int64_t micro_batch_tokens = 0;

  [[nodiscard]] bool shards_optimizer() const { return zero >= 1; }
  [[nodiscard]] bool shards_gradients() const { return zero >= 2; }
  [[nodiscard]] bool shards_weights() const { return zero >= 3; }
  [[nodiscard]] std::string precision_name() const;
};

// Collective. Each resolves `auto` alike on all ranks.
at::ScalarType choose_precision(const Options& options, const World& world, at::Device device,
                                const Model& model);
// What the options leave open stays as in `saved`, while that fits.
Layout choose_layout(const Options& options, const World& world, at::Device device,
                     const Model& model, const std::optional<Layout>& saved);

// What a rank holds from step to step: weights, gradients and the optimiser's state.
double state_bytes(const Layout& layout, const Model& model, int ranks);

}  // namespace riata
