#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <memory>
#include <string>

#include "comm/collectives.h"

// The back ends and the decorators that make_collectives() puts together.
namespace riata {

class World;

// The MPI ring on tensors in host memory.
std::unique_ptr<Collectives> make_ring(const World& world);

// The MPI ring on tensors of any device, through host copies. wait() blocks the host.
std::unique_ptr<Collectives> make_staged_ring(const World& world, at::Device device);

// NCCL, for ranks that each have a GPU to themselves. These exist only in a build with CUDA.
std::unique_ptr<Collectives> make_nccl(const World& world, at::Device device);
std::string nccl_version();

// Sends and sums fp32 reductions as `wire`, which is fp16 or bf16.
std::unique_ptr<Collectives> with_compression(std::unique_ptr<Collectives> inner,
                                              at::ScalarType wire);

// For tests: runs each transfer only when it is waited for, and fills whatever memory the caller
// must not read with NaN, so that a missing wait spoils the result every time.
std::unique_ptr<Collectives> with_delay(std::unique_ptr<Collectives> inner);

}  // namespace riata
