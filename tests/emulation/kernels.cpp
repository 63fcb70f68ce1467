// The CUDA launcher and every kernel, in the place of the CPU's.

// These come first, so that they don't take this for nvcc.
#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>
#include <c10/util/Half.h>

#include "base/error.h"
#include "emulation/fault.h"
#include "ops/fast_paths.h"

#define __CUDACC__             // NOLINT(bugprone-reserved-identifier)
#include "ops/cuda/launch.cu"  // NOLINT(bugprone-suspicious-include)

namespace emulation {

using riata::FastPath;
using riata::kernels::Kernel;

void launch(const Kernel& kernel) asm("__wrap__ZN5riata7kernels13launch_on_cpuERKNS0_6KernelE");
void launch(const Kernel& kernel) {
  const bool packs =
      riata::takes(FastPath::kPacks) && (kernel.suits_packs() || fault() == "alignment");
  if (packs && std::holds_alternative<riata::kernels::Activate<c10::BFloat16>>(kernel.chosen)) {
    if (fault() == "wrong-packs") return;
    if (fault() == "failed-packs") throw riata::Error("no kernel image is available");
  }
  if (riata::kernels::launch_on_stream(kernel, packs, nullptr) != cudaSuccess) {
    throw riata::Error("an emulated launch was refused");
  }
}

bool offers(c10::Device device,
            FastPath path) asm("__wrap__ZN5riata6offersEN3c106DeviceENS_8FastPathE");
bool offers(c10::Device /*device*/, FastPath path) { return path == FastPath::kPacks; }

}  // namespace emulation
