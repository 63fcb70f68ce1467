// What this build of Riata includes.
#pragma once

namespace riata {

// Only code that links LibTorch may read it.
#ifdef RIATA_WITH_CUDA
inline constexpr bool kWithCuda = true;
#else
inline constexpr bool kWithCuda = false;
#endif

}  // namespace riata
