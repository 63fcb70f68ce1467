#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "cluster/world.h"
#include "comm/collectives.h"
#include "options/options.h"

// All ranks call these together, and either all succeed or all throw.
namespace riata {

// Follows --device. A GPU is picked by local rank, and becomes this thread's current device.
at::Device choose_device(const Options& options, const World& world);

// Follows --collectives and --gradient-compression.
std::unique_ptr<Collectives> make_collectives(const Options& options, const World& world,
                                              at::Device device);

}  // namespace riata
