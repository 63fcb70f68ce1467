#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "cluster/world.h"
#include "comm/mesh.h"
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

// Only with `exchanges` does NCCL connect every pair of ranks at once, which takes memory.
std::unique_ptr<Collectives> make_collectives(const CommOptions& options, const World& world,
                                              at::Device device, bool exchanges = false);

// Communicators are taken from `earlier` where it has the same groups.
Mesh make_mesh(const CommOptions& options, const World& world, at::Device device,
               const MeshShape& shape, Mesh earlier = {});

}  // namespace riata
