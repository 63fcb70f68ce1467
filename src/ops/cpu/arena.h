#pragma once

#include <cstddef>

#include "ops/dry_run.h"

namespace riata {

// Makes LibTorch take CPU memory from one region, whose pages it keeps. Its own allocator maps
// and unmaps every large tensor, and the page faults cost about a tenth of a step.
void install_arena(size_t capacity, bool poison);

// What may stay resident in gaps, beyond the most that tensors have ever taken at once.
inline constexpr size_t kArenaSlack = size_t{32} << 20;

// For one thread to read, or to start the peak anew, while no other makes tensors.
TensorBytes& arena_bytes();

// Tensors may then take no more than this at once.
void limit_arena(size_t bytes);

}  // namespace riata
