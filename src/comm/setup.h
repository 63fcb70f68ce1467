#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "cluster/world.h"
#include "comm/grid.h"
#include "options/options.h"

// All ranks call these together, and either all succeed or all throw.
namespace riata {

struct CommOptions : Options {
  std::string device = text("device");
  std::string collectives = text("collectives");
  std::string gradient_compression = text("gradient_compression");
};

// A GPU is picked by local rank, and becomes this thread's current device.
at::Device choose_device(const CommOptions& options, const World& world);

std::unique_ptr<Collectives> make_collectives(const CommOptions& options, const World& world,
                                              at::Device device);

// Rows of `row_size` ranks, which stay within a node as far as they can.
Grid make_grid(const CommOptions& options, const World& world, at::Device device, int row_size);
// The same, from a grid that exists, whose communicators it keeps if it can.
Grid reshape_grid(Grid grid, const CommOptions& options, const World& world, at::Device device,
                  int row_size);

}  // namespace riata
