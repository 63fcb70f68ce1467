// What this build of Riata includes.
#pragma once

namespace riata {

// Only code that links LibTorch may read these.
#ifdef RIATA_WITH_CUDA
inline constexpr bool kWithCuda = true;
#else
inline constexpr bool kWithCuda = false;
#endif
#ifdef RIATA_WITH_CUDNN
inline constexpr bool kWithCudnn = true;
#else
inline constexpr bool kWithCudnn = false;
#endif

}  // namespace riata
