#include "ops/fast_paths.h"

#include "base/build.h"
#include "ops/device.h"

namespace riata {
namespace {

std::array<bool, kFastPaths.size()> paths_taken{};

}  // namespace

std::string_view name_of(FastPath path) {
  constexpr std::array kNames{"packed kernels", "cuDNN's attention", "FP8 matmuls",
                              "grouped matmuls"};
  return kNames.at(static_cast<size_t>(path));
}

bool offers(at::Device device, FastPath path) {
  const int generation = gpu_generation(device);
  if (path == FastPath::kPacks) return device.is_cuda();
  if (path == FastPath::kFp8) return generation >= kHopper;
  // On other cards, LibTorch itself loops over the groups.
  if (path == FastPath::kGrouped) return generation == kHopper || generation == kBlackwell;
  // Elsewhere, cuDNN's workspace would be that of examples padded to the longest.
  return kWithCudnn && generation >= kHopper && generation != kBlackwellRtx;
}

bool takes(FastPath path) { return paths_taken.at(static_cast<size_t>(path)); }

void take(FastPath path, bool taken) { paths_taken.at(static_cast<size_t>(path)) = taken; }

}  // namespace riata
