#pragma once

#include <cstddef>

namespace riata {

// Makes LibTorch take CPU memory from one region that is never given back. Its own allocator maps
// and unmaps every large tensor, and the page faults cost about a tenth of a step.
void install_arena(size_t capacity, bool poison);

// The arena then touches no more than this.
void limit_arena(size_t bytes);

}  // namespace riata
