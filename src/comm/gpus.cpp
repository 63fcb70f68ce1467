#include "comm/gpus.h"

#include <dlfcn.h>

#include "base/error.h"
#include "cluster/world.h"

namespace riata {

// Unlike a look in /dev, asking the driver respects CUDA_VISIBLE_DEVICES and Slurm's cgroups.
int count_visible_gpus() {
  constexpr int kStubLibrary = 34;
  constexpr int kNoDevice = 100;
  // Never closed: cuInit starts threads that run the library's code.
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return 0;
  const auto init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto get_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  if (init == nullptr || get_count == nullptr) return 0;
  int count = 0;
  int status = init(0);
  if (status == 0) status = get_count(&count);
  if (status != 0 && status != kStubLibrary && status != kNoDevice) {
    throw Error(
        "the NVIDIA driver on {} failed to start, with CUDA error {}; try another node, or pass "
        "--device cpu",
        World::host_name(), status);
  }
  return count;
}

}  // namespace riata
